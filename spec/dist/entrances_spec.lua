local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

describe("a wrapped model", function()
  it("takes methods and hooks that come after wrapping, and shares an optimiser with another", function()
    ranks.run(2, function(ddp, on)
      local nn, dist = ddp.nn, ddp.dist
      local Net = nn.Module:extend("Net")
      function Net:init()
        self.inner = on.scalars({ w = on.pick(1, 9) })
      end
      local first, second, heard = nn.DDP(Net()), nn.DDP(on.scalars({ w = on.pick(2, 9) })), {}
      local optimizer = ddp.optim.SGD({ { params = first:parameters() }, { params = second:parameters() } }, 0.5)
      function Net:by_class(x)
        return self.inner.w * x
      end
      function second:by_field(x)
        assert(x.device == dist.device())
        return self.w * x
      end
      for _, model in ipairs({ first, second }) do
        model:register_forward_hook(function(_, _, output, method)
          heard[#heard + 1] = method
          return output * 2
        end)
      end
      local x = ddp.tensor(on.pick(1, 3), { dtype = "float64", device = "cpu" })
      first:by_class(x):backward()
      second:no_sync(function()
        second.module:by_field(x):add(first:by_class(x)):backward()
      end)
      on.assert_close({ first.inner.w.grad, second.w.grad }, { 8, on.pick(2, 6) })
      optimizer:step()
      on.assert_close({ first.inner.w, second.w }, { -3, 0 })
      assert(table.concat(heard, " ") == "by_class by_field by_class")

      function Net:reset_to_rank()
        ddp.no_grad(self.inner.w.fill_, self.inner.w, 5 + dist.rank())
      end
      first:register_reset_hook(function()
        ddp.no_grad(second.w.fill_, second.w, 7 + dist.rank())
      end)
      first:reset_to_rank()
      on.assert_close({ first.inner.w, second.w }, { 5, 7 })

      -- The tie survives conversion, saving and loading.
      second.twin = on.scalars({})
      second.twin.w = second.w
      second:to("float32"):load_state_dict(second:state_dict())
      optimizer:zero_grad()
      second.w:add(second.twin.w):backward()
      optimizer:step()
      on.assert_close({ second.w, second.twin.w, #second:parameters() }, { 6, 6, 1 })
    end)
  end)

  it("names a late parameter that ranks do not all add alike", function()
    ranks.run(2, function(ddp, on)
      local nn, dist = ddp.nn, ddp.dist
      local first, second = nn.DDP(on.scalars({ w = 1 })), nn.DDP(on.scalars({ w = 1 }))
      local function new(shape)
        return nn.Parameter(ddp.ones(shape, { device = dist.device() }))
      end
      local function assert_refused(action, ...)
        on.assert_raises(action, ...)
        first.gain, first.bias, second.gain = nil, nil, nil
        first:zero_grad()
        first.w:mul(on.pick(1, 3)):backward()
        on.assert_close(first.w.grad, 2)
      end
      assert_refused(function()
        if dist.rank() == 1 then
          first.gain = new({ 2 })
        end
        first.w:mul(2):backward()
      end, "rank 0  backward", "adding gain")
      assert_refused(function()
        first[on.pick("gain", "bias")] = new({ 2 })
      end, "bias is missing on rank 0")
      assert_refused(function()
        on.pick(first, second).gain = new({ 2 })
      end, "another wrapped model", "gain")

      local lazy = nn.DDP(nn.Sequential(nn.LazyLinear(2)):to(dist.device()))
      on.assert_raises(function()
        lazy(ddp.ones({ 1, on.pick(3, 4) }))
      end, "0.weight", "{2, 3}", "{2, 4}")
    end)
  end)

  it("never computes with a rank's own value of a new member in a plain table", function()
    ranks.run(2, function(ddp, on)
      local module = on.scalars({ v = 1 })
      module.heads, module.gains = {}, {}
      function module:head(name)
        if not self.heads[name] then
          self.heads[name] = on.scalars({ w = on.pick(2, 5) })
          self.heads[name].forward = function(head)
            return head.w ^ 2
          end
        end
        return self.heads[name]()
      end
      function module:gain(name, value)
        self.gains[name] = ddp.nn.Parameter(ddp.full_like(self.v, value))
        return self.gains[name] + 1
      end
      local model = ddp.nn.DDP(module)
      model:head("first"):backward()
      on.assert_close({ model.heads.first.w.grad, model:gain("equal", 3) }, { 4, 4 })
      on.assert_raises(function()
        model:gain("unequal", on.pick(1, 2))
      end, "gains.unequal was used before it took rank 0's value")
    end)
  end)

  it("may share a submodule with another", function()
    ranks.run(2, function(ddp, on)
      local nn, encoder, x = ddp.nn, on.scalars({ w = 1 }), on.pick(1, 3)
      local function with_encoder()
        local module = on.scalars({ v = 1 })
        module.encoder = encoder
        return nn.DDP(module)
      end
      local function add(name)
        encoder[name] = nn.Parameter(ddp.full_like(encoder.w, x))
      end
      local actor, critic = with_encoder(), with_encoder()
      add("early")
      for _, model in ipairs({ actor, critic }) do
        local before = ddp.dist.stats().collectives
        model:no_sync(function()
          encoder.w:add(encoder.early):mul(model.v * x):backward()
        end)
        assert(ddp.dist.stats().collectives == before)
      end
      critic.encoder = nil
      add("late")
      for _, name in ipairs({ "w", "early", "late" }) do
        actor:zero_grad()
        encoder[name]:mul(x):backward()
        on.assert_close({ encoder[name], encoder[name].grad }, { 1, 2 })
      end
    end)
  end)

  it("is compared whole on request, which finds what no slice has reached", function()
    ranks.run(2, function(ddp, on)
      local model = ddp.nn.DDP(ddp.nn.Linear(100, 100):to(ddp.dist.device()))
      local compare_replicas = require("ddp.internal.operators").compare_replicas
      local optimizer = ddp.optim.SGD(model:parameters(), { lr = 1, momentum = 0.5 })
      compare_replicas(0)
      model.weight:sum():backward()
      optimizer:step()
      optimizer:state_of(model.weight).momentum_buffer[{ 100, 100 }] = ddp.dist.rank()
      optimizer:step()
      on.assert_raises(function()
        compare_replicas(0)
      end, "replicas differ between ranks in weight.")
      model:sync_parameters()
      compare_replicas(0)
    end)
  end)

  it("goes on training after errors that are caught anywhere in a step", function()
    ranks.run(3, function(ddp, on)
      local nn, dist = ddp.nn, ddp.dist
      local function train(share, faults)
        ddp.manual_seed(1, { shared = true })
        local network = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)):to(dist.device(), "float64")
        local x, fault = share(ddp.randn({ 7, 2 }, { dtype = "float64", device = dist.device() })), nil
        local function pass(place)
          assert(place ~= fault, place)
        end
        function network:loss()
          pass("forward")
          local hidden = self[1](x)
          hidden:register_hook(function()
            pass("early hook")
          end)
          local centred = ddp.autograd.recompute(function(input)
            return self[2](input - dist.mean(input, 1))
          end, hidden * hidden)
          centred:register_hook(function()
            pass("late hook")
          end)
          return dist.mean(self[3](centred) ^ 2)
        end
        local model = nn.DDP(network, { bucket_cap_mb = 0 })
        local optimizer = ddp.optim.Adam(model:parameters(), 0.1)
        local function step()
          optimizer:zero_grad()
          model:no_sync(function()
            pass("no_sync")
          end)
          model:loss():backward()
          pass("before step")
          optimizer:step()
        end
        for _, case in ipairs({ "forward", "no_sync", "before step", "early hook", "late hook" }) do
          for _, wrap in
            ipairs(faults and {
              step,
              function()
                model:join(step)
              end,
            } or {})
          do
            fault = (not case:find("hook") or dist.rank() == 1) and case or nil
            assert(not pcall(wrap), case)
          end
          fault = nil
          step()
        end
        return model:state_dict()
      end
      local function share(x)
        return require("spec.support.whole_batch").share(x, true)
      end
      on.assert_close(train(share, true), dist.solo(train, share, false), 1e-10)
    end)
  end)
end)

describe("collectives in a compiled loop", function()
  it("give the right values, and the right line when ranks disagree", function()
    local code = [[
      local ddp = require("ddp")
      local x, total = ddp.zeros({ 1 }, { device = "cpu" }), 0
      for turn = 1, 400 do
        total = total + ddp.dist.sum(turn) + ddp.dist.all_reduce(x:fill_(turn)):item()
        assert(total == 2 * turn * (turn + 1))
        if turn == 400 and ddp.dist.rank() == 1 then
          ddp.dist.barrier()
        end
        ddp.dist.broadcast(x)
      end
    ]]
    local result = process.run_code(code, { ranks = 2 })
    process.assert_failed(result, "ranks disagree on collective 1200")
    assert.matches("rank 0  broadcast[^\n]*job.lua:9\n  rank 1  barrier[^\n]*job.lua:7\n", result.stderr)
  end)
end)

describe("dropout with one seed", function()
  it("differs between ranks' own batches and steps, and repeats on a rerun", function()
    local function masks()
      return ranks.run(2, function(ddp)
        ddp.manual_seed(1)
        local model = ddp.nn.DDP(ddp.nn.Dropout())
        for _ = 1, 2 do
          local mask = model(ddp.data.share(ddp.ones(512)))
          ddp.dist.print(unpack(ddp.dist.all_gather_object(table.concat(mask:tolist()))))
        end
      end)
    end
    local output, distinct = masks(), {}
    for mask in output:gmatch("[02]+") do
      distinct[mask] = #mask == 256 or nil
    end
    assert.equal(4, require("pl.tablex").size(distinct))
    assert.equal(output, masks())
  end)
end)
