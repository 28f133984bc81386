if require("spec.support").device == "cpu" then
  return
end

local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises
local F = ddp.nn.functional

local function on_gpu(values, dtype)
  return ddp.tensor(values, { dtype = dtype, device = "cuda" })
end

local function assert_still_works()
  assert.are.equal(6, on_gpu({ 1, 2, 3 }):sum():item())
end

describe("the CUDA runtime", function()
  it("names a GPU that is not there", function()
    local count = ddp.cuda.device_count()
    assert.is_true(ddp.cuda.is_available())
    assert_raises(function()
      ddp.zeros({ 1 }, { device = "cuda:" .. count })
    end, ("cuda:%d is not available"):format(count), "sees only " .. count, "dist.device()")
    assert_still_works()
  end)

  it("refuses tensors on different devices", function()
    assert_raises(function()
      ddp.add(on_gpu({ 1, 2 }), ddp.ones({ 2 }, { device = "cpu" }))
    end, "cuda:0", "cpu", ":to(device)")
    assert_raises(function()
      ddp.cat({ on_gpu({ 1 }), ddp.ones({ 1 }, { device = "cpu" }) })
    end, "tensors[1] is on cuda:0, but tensors[2] is on cpu")
    assert_still_works()
  end)

  if ddp.cuda.device_count() > 1 then
    it("keeps two GPUs apart", function()
      local first, second = on_gpu({ 1, 2 }), ddp.tensor({ 10, 20 }, { device = "cuda:1" })
      local doubled, halved = first * 2, second / 2
      assert_close(doubled:to("cuda:1") + halved, { 7, 14 })
      assert_raises(function()
        ddp.add(first, second)
      end, "cuda:0", "cuda:1")
      ddp.empty_cache()
      assert_close({ doubled + 1, halved + 1 }, { { 3, 5 }, { 6, 11 } })
    end)
  end

  it("survives running out of memory, by its own count and by the driver's", function()
    local message = assert_raises(function()
      ddp.empty({ 2 ^ 42 }, { device = "cuda" })
    end, "out of memory on cuda:0", "smaller batch")
    ddp.set_memory_limit(2 ^ 50, "cuda")
    finally(function()
      ddp.set_memory_limit(math.floor(tonumber(message:match("at most ([%d.]+) MB")) * 2 ^ 20), "cuda")
    end)
    assert_raises(function()
      ddp.empty({ 2 ^ 42 }, { device = "cuda" })
    end, "out of memory on cuda:0")
    assert_still_works()
  end)

  it("raises a label out of range at the next read, once", function()
    local waits = ddp.cuda.stats().host_waits
    local loss = F.cross_entropy(ddp.zeros({ 3, 4 }, { device = "cuda" }), on_gpu({ 1, 0, 5 }, "int64"))
    assert.are.equal(waits, ddp.cuda.stats().host_waits)
    assert_raises(function()
      loss:item()
    end, "cross_entropy: target[2] is 0, but classes count from 1 to 4; add 1 to 0-based labels")
    assert_still_works()
  end)

  it("stops a training that reads nothing at a later backward, once", function()
    local scores, labels = ddp.zeros({ 2, 4 }, { device = "cuda" }):requires_grad_(), on_gpu({ 1, 5 }, "int64")
    assert_raises(function()
      for _ = 1, 5000 do
        F.cross_entropy(scores, labels):backward()
      end
    end, "cross_entropy: target[2] is 5")
    assert_still_works()
  end)

  it("fails a script that ends before anything has raised its bad label", function()
    local code = [[
      local ddp = require("ddp")
      local label = ddp.dist.rank() == ddp.dist.world_size() - 1 and 5 or 1
      ddp.nn.functional.cross_entropy(ddp.zeros({ 1, 4 }), ddp.tensor({ label }, { dtype = "int64" }))
    ]]
    process.assert_failed(process.run_code(code), "cross_entropy: target[1] is 5")
    process.assert_failed(
      process.run_code(code .. "os.exit(0)", { ranks = 2 }),
      "rank 1: cross_entropy: target[1] is 5"
    )
  end)

  it("reports the first bad index of the first bad call, at a synchronize", function()
    local indices = ddp.ones({ 40000 }, { dtype = "int64", device = "cpu" })
    indices[33000], indices[20001] = 9, 7
    local values = on_gpu({ 1, 2 })
    values:index_select(1, indices:cuda())
    values:index_select(1, on_gpu({ 3 }, "int64"))
    assert_raises(function()
      ddp.cuda.synchronize()
    end, "index_select: index[20001] is 7, but positions count from 1 to 2")
    ddp.cuda.synchronize()
  end)

  it("is done with host memory when an upload returns, across segments of the ring", function()
    local copies, host = {}, ddp.arange(1300000, { dtype = "int32", device = "cpu" })
    local waits = ddp.cuda.stats().host_waits
    for round = 1, 3 do
      copies[round] = host:add_(1):cuda()
    end
    assert.are.equal(waits, ddp.cuda.stats().host_waits)
    for round, copy in ipairs(copies) do
      assert.are.equal(0, copy:cpu():ne(host - (3 - round)):sum():item())
    end
  end)

  it("trains from a loader with no host wait, and soon with no new memory", function()
    ddp.manual_seed(1)
    local nn, cpu = ddp.nn, { device = "cpu" }
    local dataset = ddp.data.TensorDataset(ddp.randn({ 24, 6 }, cpu), ddp.randint(1, 3, { 24 }, cpu))
    local loader = ddp.data.Loader(dataset, { batch_size = 8, device = "cuda" })
    local model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 3)):to("cuda")
    local optimizer = ddp.optim.Adam(model:parameters(), { lr = 0.01 })
    local function epoch()
      for x, y in loader:batches() do
        optimizer:zero_grad()
        F.cross_entropy(model(x), y):backward()
        optimizer:step()
      end
    end
    collectgarbage("stop")
    finally(function()
      collectgarbage("restart")
    end)
    local before, warm = ddp.cuda.stats(), nil
    for _ = 1, 4 do
      warm = ddp.cuda.stats()
      epoch()
      collectgarbage()
      collectgarbage("stop")
    end
    local after = ddp.cuda.stats()
    assert.is_true(after.launches > warm.launches)
    assert.are.equal(before.host_waits, after.host_waits)
    assert.are.equal(warm.device_allocations, after.device_allocations)
  end)

  it("cuts tensors of any size from freed memory and joins it again, with no call of the driver", function()
    process.assert_succeeded(process.run_code([[
      local ddp = require("ddp")
      local function hold(count, bytes)
        local held = {}
        for i = 1, count do
          held[i] = ddp.empty({ bytes }, { dtype = "uint8" })
        end
      end
      hold(1, 32 * 2 ^ 20)
      local before = ddp.cuda.stats()
      for _, count in ipairs({ 7, 100, 3, 41, 1 }) do
        collectgarbage()
        hold(count, math.floor(30 * 2 ^ 20 / count))
      end
      local after = ddp.cuda.stats()
      assert(after.device_allocations == before.device_allocations and after.host_waits == before.host_waits)
    ]]))
  end)

  it("uses TF32 only on request", function()
    assert.is_false(ddp.cuda.allow_tf32(true))
    assert.is_true(ddp.cuda.allow_tf32(false))
    assert.is_false(ddp.cuda.allow_tf32())
  end)
end)
