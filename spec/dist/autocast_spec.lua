local ranks = require("spec.support.ranks")

describe("nn.DDP with autocast", function()
  it("covers every way in, and keeps the replicas identical through join and a checkpoint", function()
    local folder = require("spec.support.process").make_folder({})
    finally(function()
      require("pl.dir").rmtree(folder)
    end)
    ranks.run(2, function(ddp, support, path)
      local nn, dist, F = ddp.nn, ddp.dist, ddp.nn.functional
      local Net = nn.Module:extend("Net")
      function Net:init()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.SyncBatchNorm(8), nn.Tanh())
        self.head = nn.Linear(8, 3)
      end
      function Net:forward(x)
        local hidden = self.body(x)
        return self.head(hidden - dist.mean(hidden, { dim = 1 }))
      end
      function Net:loss(x, labels)
        return F.cross_entropy(self(x), labels, { reduction = "global_mean" })
      end
      local function new_net()
        ddp.manual_seed(1)
        return Net():to(dist.device())
      end
      support.assert_raises(function()
        nn.DDP(new_net(), { autocast = support.pick("bfloat16", false) })
      end, "autocast")

      local x, labels = dist.broadcast(ddp.randn(12, 4), 0), dist.broadcast(ddp.randint(1, 3, { 12 }), 0)
      local own, own_labels = x:chunk(2)[dist.rank() + 1], labels:chunk(2)[dist.rank() + 1]
      local whole = new_net()
      for _, parameter in ipairs(whole:parameters()) do
        dist.broadcast(parameter:detach(), 0)
      end
      dist.solo(function()
        ddp.autocast("bfloat16", whole.loss, whole, x, labels):backward()
      end)
      for _, journey in ipairs({ false, "bfloat16" }) do
        local model = nn.DDP(new_net(), { autocast = "bfloat16", gradient_dtype = journey or nil })
        assert(model(own).dtype == "bfloat16" and model.module:forward(own).dtype == "bfloat16")
        assert(model.body[1](own).dtype == "bfloat16")
        assert(not pcall(model.loss, model, "no tensor") and not ddp.is_autocast_enabled())

        local loss = model:loss(own, own_labels)
        assert(loss.dtype == "float32")
        loss:backward()
        for position, parameter in ipairs(model:parameters()) do
          assert(parameter.grad.dtype == "float32")
          -- The bias before the norm has a gradient of zero.
          support.assert_close(parameter.grad, whole:parameters()[position].grad, 0.05, { zero = 1e-3 })
        end

        local optimizer = ddp.optim.AdamW(model:parameters())
        local function step()
          optimizer:zero_grad()
          model:loss(own, own_labels):backward()
          optimizer:step()
        end
        model:join(function()
          for _ = 1, support.pick(1, 3) do
            step()
          end
        end)
        local state = { model = model, optimizer = optimizer }
        ddp.checkpoint.save(path, state)
        step()
        local expected = model.head.weight:detach():clone()
        ddp.checkpoint.load(path, state)
        step()
        support.assert_close(model.head.weight, expected, 0)
        for _, tensor in pairs({ model.head.weight, model.body[1].weight, model.body[2].running_var }) do
          assert(tensor.dtype == "float32")
          support.assert_replicated(tensor)
        end
        ddp.summary(model, own)
        ddp.profile(nil, step)
      end
    end, { values = { folder .. "/checkpoint" } })
  end)
end)
