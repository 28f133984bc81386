local ranks = require("spec.support.ranks")

describe("dist", function()
  it("is a world of one without a launcher", function()
    local ddp = require("ddp")
    local dist = ddp.dist
    assert.same({ 0, 1, 0 }, { dist.rank(), dist.world_size(), dist.local_rank() })
    assert.same({ 3, 3, true, false }, { dist.sum(3), dist.mean(3), dist.any(true), dist.all(false) })
    dist.barrier()
    ranks.assert_close(dist.broadcast(dist.all_reduce(ddp.tensor({ 1, 2 }), { op = "mean" }), 0), { 1, 2 })
    assert.same({ collectives = 0, transfers = 0, gathers = 0, bytes = 0, messages = 0 }, dist.stats())
  end)

  it("refuses bad arguments", function()
    local ddp = require("ddp")
    local dist = ddp.dist
    ranks.assert_raises(function()
      dist.broadcast(ddp.ones({ 2 }), 1)
    end, "broadcast", "root is 1", "0 to 0")
    ranks.assert_raises(function()
      dist.all_reduce(ddp.ones({ 2 }), { op = "product" })
    end, "all_reduce", "product")
    ranks.assert_raises(function()
      dist.all_reduce(ddp.ones({ 2 }, { dtype = "int64" }), { op = "mean" })
    end, "floating-point", "int64")
    ranks.assert_raises(function()
      dist.any(1)
    end, "dist.any", "a boolean, not 1")
    ranks.assert_raises(function()
      dist.barrier({ patience = 1 })
    end, "barrier", "patience")
  end)

  it("combines plain values, counts traffic, and prints on rank 0", function()
    local output = ranks.run(3, function(ddp, on)
      local dist = ddp.dist
      assert(dist.world_size() == 3 and dist.local_rank() == dist.rank())
      assert(dist.sum(on.pick(1, 2, 6)) == 9 and dist.mean(on.pick(1, 2, 6)) == 3)
      assert(dist.any(dist.rank() == 2) and not dist.any(false))
      assert(dist.all(true) and not dist.all(dist.rank() < 2))
      dist.barrier()
      on.assert_close(dist.stats(), { collectives = 7, transfers = 6, gathers = 0, bytes = 48, messages = 7 })
      dist.print("from", dist.rank())
    end)
    assert.equal("from\t0\n", output)
  end)

  for transport, sharing in pairs({ ["shared memory"] = "1", messages = "0" }) do
    for count = 2, 3 do
      it(("moves every dtype and size between %d ranks over %s"):format(count, transport), function()
        ranks.run(count, function(ddp, on)
          local dist = ddp.dist
          local size, device = dist.world_size(), dist.device()
          local function check(values_of)
            local sum, largest, smallest = values_of(0), values_of(0), values_of(0)
            for rank = 1, size - 1 do
              sum = sum + values_of(rank)
              largest, smallest = largest:maximum(values_of(rank)), smallest:minimum(values_of(rank))
            end
            assert(ddp.equal(dist.all_reduce(values_of(dist.rank())), sum))
            assert(ddp.equal(dist.all_reduce(values_of(dist.rank()), { op = "max" }), largest))
            assert(ddp.equal(dist.all_reduce(values_of(dist.rank()), { op = "min" }), smallest))
            assert(ddp.equal(dist.broadcast(values_of(dist.rank()), size - 1), values_of(size - 1)))
          end
          -- Sums are taken in rank order, so they equal these to the last bit.
          for _, shape in ipairs({ {}, { 0 }, { 64 }, { 65 }, { 2049 }, { 65536 }, { 1100001 } }) do
            check(function(rank)
              ddp.manual_seed(rank, { shared = true })
              return ddp.randn(shape, { device = device })
            end)
          end
          for _, dtype in ipairs({ "bool", "uint8", "int32", "int64", "float16", "bfloat16", "float64" }) do
            check(function(rank)
              ddp.manual_seed(rank, { shared = true })
              return ddp.randint(0, 3, { 3, 3001 }, { device = device }):to(dtype):t()
            end)
          end
          local mean = dist.all_reduce(ddp.full({ 5000 }, on.pick(1, 3, 8), { device = device }), { op = "mean" })
          assert(mean:eq(size == 2 and 2 or 4):all():item())
          local with_nan = ddp.tensor(on.pick({ 0 / 0, 1 }, { 1, 0 / 0 }, { 2, 2 }), { device = device })
          on.assert_close(dist.all_reduce(with_nan, { op = "max" }), { 0 / 0, 0 / 0 })
        end, { env = { DDP_SHARED_MEMORY = sharing } })
      end)
    end
  end

  it("differentiates the sum of all ranks' losses, twice over", function()
    ranks.run(2, function(ddp, on)
      local dist = ddp.dist
      local function grad(output, input, options)
        return ddp.autograd.grad(output, input, ddp.ones_like(output), options or {})
      end
      local x = ddp.tensor(on.pick(1, 3), { requires_grad = true, device = dist.device() })
      local weight = on.pick(2, 5)
      on.assert_close(grad(dist.all_reduce(x * 1) * weight, x), 7)
      on.assert_close(grad(dist.all_reduce(x * 1, { op = "mean" }) * weight, x), 3.5)
      on.assert_close(grad(dist.broadcast(x * 1, 1) * weight, x), on.pick(0, 7))

      -- The losses add up to 7 s^2 with s = x0 + x1. Each slope is 14 s, and the two add up to 28 s.
      local slope = grad(dist.all_reduce(x * 1) ^ 2 * weight, x, { create_graph = true })
      on.assert_close({ slope, grad(slope, x) }, { 56, 28 })
      slope = grad(dist.broadcast(x * 1, 1) ^ 2 * weight, x, { create_graph = true })
      on.assert_close({ slope, grad(slope, x) }, on.pick({ 0, 0 }, { 42, 14 }))

      on.assert_raises(function()
        dist.all_reduce(x * 1, { op = "max" }):backward()
      end, "all_reduce(max) has no gradient")
    end)
  end)

  it("weights a global mean by each rank's count", function()
    ranks.run(2, function(ddp, on)
      local global_mean = require("ddp.internal.operators")._global_mean
      local sum = ddp.tensor(on.pick(4, 3), { requires_grad = true, device = ddp.dist.device() })
      local mean = global_mean(sum, on.pick(1, 3))
      on.assert_close({ mean, ddp.autograd.grad(mean, sum, ddp.ones_like(mean)) }, { 1.75, 0.5 })
      mean = global_mean(sum, 0)
      on.assert_close({ mean, ddp.autograd.grad(mean, sum, ddp.ones_like(mean)) }, { 0, 0 })
    end)
  end)
end)
