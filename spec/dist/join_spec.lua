local ranks = require("spec.support.ranks")

describe("join", function()
  it("equals one process with sparse gradients, recomputed collectives and a kept state", function()
    ranks.run(3, function(ddp, on)
      local nn, dist, device = ddp.nn, ddp.dist, ddp.dist.device()
      local STEPS = { [0] = 1, 3, 2 }
      local Net = nn.Module:extend("Net")
      function Net:init()
        self.table, self.mix = nn.Embedding(20, 2, { sparse = true }), nn.Linear(2, 2, false)
        self.norm, self.scale = nn.SyncBatchNorm(2), nn.ActNorm()
      end
      function Net:forward(ids)
        local rows = ddp.autograd.recompute(function(x)
          x = self.norm(self.mix(x)):sin()
          return x * dist.cat(x):cos():mean(1)
        end, self.scale(self.table(ids)))
        return dist.mean(rows ^ 2)
      end
      local function train(own_ranks)
        ddp.manual_seed(1, { shared = true })
        local model = nn.DDP(Net():to(device, "float64"), { bucket_cap_mb = 0 })
        local optimizer = ddp.optim.Adam(model:parameters(), { lr = 0.1, eps = 0.01 })
        for epoch = 1, 2 do
          model:join(function()
            for step = 1, 3 do
              local ids = {}
              for _, rank in ipairs(own_ranks) do
                for row = 1, step <= STEPS[rank] and rank + 2 or 0 do
                  ids[#ids + 1] = epoch + step + rank * row + row
                end
              end
              if #ids > 0 then
                optimizer:zero_grad()
                model(ddp.tensor(ids, "int64")):backward()
                nn.utils.clip_grad_norm_(model:parameters(), 0.1)
                optimizer:step()
              end
            end
          end)
        end
        assert(model.table.weight.grad.is_sparse)
        return { model:state_dict(), model.table.weight.grad:to_dense() }
      end
      on.assert_close(train({ dist.rank() }), dist.solo(train, { 0, 1, 2 }), 1e-10)
    end)
  end)

  it("serves a subgroup's model and narrowed gradients, whatever else each rank's optimiser holds", function()
    ranks.run(3, function(ddp, on)
      local nn, dist = ddp.nn, ddp.dist
      local pair = dist.new_group({ 0, 2 })
      for _, layout in ipairs({ "one group", "two groups" }) do
        local everyone = nn.DDP(on.scalars({ v = 0, w = 0 }), { gradient_dtype = "bfloat16" })
        local some = dist.rank() ~= 1 and nn.DDP(on.scalars({ w = 0 }), { group = pair })
        local groups = { { params = { everyone.v, everyone.w } } }
        if some and layout == "one group" then
          table.insert(groups[1].params, 1, some.w)
        elseif some then
          table.insert(groups, 1, { params = { some.w } })
        end
        local optimizer = ddp.optim.SGD(groups, { lr = 1, momentum = 0.5 })
        local function step(x)
          optimizer:zero_grad()
          everyone.w:add(everyone.v * 2):add(some and some.w or 0):mul(x):backward()
          optimizer:step()
        end
        everyone:join(function()
          for _ = 1, on.pick(1, 3, 2) do
            step(on.pick(1, 5, 3))
          end
        end)
        step(0)
        -- The world's gradients are 3, 4, 5, 0, and the pair's 2, 3, 0.
        on.assert_close({ everyone.w, everyone.v, some and some.w or -8 }, { -20.125, -40.25, -8 })
      end
    end)
  end)

  it("raises when a rank runs out of data with gradients that the others never get", function()
    ranks.run(2, function(ddp, on)
      local model = ddp.nn.DDP(on.scalars({ w = 0 }))
      local optimizer = ddp.optim.SGD(model:parameters(), 1)
      local function accumulate()
        model.w:mul(on.pick(1, 3)):backward()
      end
      -- A step after the join takes everyone's.
      model:join(function()
        model:no_sync(accumulate)
      end)
      optimizer:step()
      on.assert_close(model.w, -2)
      local function uneven(discards)
        optimizer:zero_grad()
        model:no_sync(accumulate)
        if ddp.dist.rank() == 1 then
          optimizer:step()
        elseif discards then
          optimizer:zero_grad(false)
        end
      end
      model:join(uneven, true)
      on.assert_close(model.w, -5)
      local succeeded, problem = pcall(model.join, model, uneven, false)
      assert(not succeeded and problem:find("ran out of data with an unreduced gradient of w"), problem)
      on.assert_close(model.w, -8)
    end)
  end)
end)
