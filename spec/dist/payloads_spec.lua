local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

describe("collectives in the background", function()
  it("return at once, and are waited for by whatever needs them", function()
    ranks.run(2, function(ddp, on)
      local dist = ddp.dist
      local aside, later = dist.new_group(), { async = true }
      local function ones(shape)
        return ddp.ones(shape, { device = dist.device() })
      end
      dist.all_reduce(ones({}))
      -- Rank 1 starts only after rank 0 has seen its calls return unfinished.
      if dist.rank() == 1 then
        dist.barrier({ group = aside })
      end
      local large, strided = ones({ 300000 }), (ones({ 3, 2 }) * dist.rank()):t()
      local x = ones({ 2 }):requires_grad_()
      local handles = {
        dist.all_reduce(large, later),
        dist.broadcast(strided, 1, later),
        dist.barrier(later),
        dist.reduce_scatter(x, later),
      }
      if dist.rank() == 0 then
        assert(not handles[1]:is_completed() and not handles[3]:is_completed())
        dist.barrier({ group = aside })
      end
      on.assert_close({ large:sum(), strided:tolist() }, { 600000, { { 1, 1, 1 }, { 1, 1, 1 } } })
      assert(handles[1]:is_completed() and rawequal(handles[1]:wait(), large))
      handles[4]:wait():mul(on.pick(2, 5)):sum():backward()
      on.assert_close(x.grad, { 2, 5 })
      on.assert_close(dist.all_gather(ones({ dist.rank() }), later):wait(), { {}, { 1 } })
      assert(dist.sum(2, later):wait() == 4 and dist.any(false, later):wait() == false)

      local unequal = dist.all_reduce(ones({ on.pick(2, 3) }), later)
      on.assert_raises(function()
        unequal:wait()
      end, "ranks disagree", "{2}", "{3}")
      dist.all_reduce(ones({ 300000 }), later)
    end)
  end)

  it("report at the end of the script what nobody waited for", function()
    local result = ranks.start(2, function(ddp, on)
      ddp.dist.all_reduce(ddp.ones({ on.pick(2, 3) }), { async = true })
    end)
    process.assert_failed(result, "ranks disagree", "payloads_spec.lua")
  end)
end)

describe("plain values and sparse tensors", function()
  for transport, sharing in pairs({ ["shared memory"] = "1", messages = "0" }) do
    it("travel over " .. transport, function()
      ranks.run(3, function(ddp, on)
        local dist, rank = ddp.dist, ddp.dist.rank()
        local value = { name = "a\0b", list = { 0.1, -math.huge, false }, [7] = ("long"):rep(700000) }
        on.assert_close(dist.broadcast_object(rank == 1 and value or print, 1), value, 0)
        on.assert_close(dist.all_gather_object(on.pick({ root = 1 }, false, value)), { { root = 1 }, false, value }, 0)
        assert(dist.broadcast_object(nil) == nil)
        on.assert_raises(function()
          dist.all_gather_object(on.pick(1, 2, { step = { print } }))
        end, 'on rank 2, the value["step"][1] is a function')
        value.list.whole = value
        on.assert_raises(function()
          dist.broadcast_object(value)
        end, "holds itself")

        local function sparse(rows)
          local indices = ddp.tensor(rows, { dtype = "int64", device = dist.device() }):view(1, #rows)
          return ddp.sparse_coo_tensor(indices, ddp.ones({ #rows, 2 }, { device = dist.device() }), { 100000, 2 })
        end
        on.assert_close(dist.all_reduce(sparse({})):to_dense():sum(), 0)
        local before = dist.stats().bytes
        local sum = dist.all_reduce(sparse(on.pick({ 1, 1 }, {}, { 3, 1 })))
        assert(sum.is_sparse and dist.stats().bytes - before < 100)
        on.assert_close({ sum:to_dense()[{ { 1, 3 }, 2 }], sum:to_dense():sum() }, { { 3, 0, 1 }, 8 })
        on.assert_close(dist.all_reduce(sparse({ rank + 1 }), "mean"):to_dense()[2], { 1 / 3, 1 / 3 })
        on.assert_raises(function()
          dist.all_reduce(sparse({ 1 }), "max")
        end, "to_dense")
      end, { env = { DDP_SHARED_MEMORY = sharing } })
    end)
  end
end)

describe("a collective that runs out of memory", function()
  it("collects garbage before it sends, and is never sent twice", function()
    ranks.run(2, function(ddp, on)
      local dist, memory = ddp.dist, require("ddp.internal.memory")
      local x = ddp.ones({ 250000, 4 }, { device = dist.device() })
      local layer = ddp.nn.SyncBatchNorm(4):to(dist.device())
      layer(x)
      memory.empty_cache()
      local calls = dist.stats().collectives
      memory.set_limit(memory.stats(x.device).allocated_bytes + 6e6, x.device)
      for _ = 1, 4 do
        layer(x)
      end
      on.assert_raises(function()
        dist.cat(x)
      end, "cannot be tried again")
      assert(dist.stats().collectives == calls + 5)
    end)
  end)
end)
