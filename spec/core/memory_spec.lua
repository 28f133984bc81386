local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local MEGABYTE = 2 ^ 20

describe("the allocator", function()
  it("stays flat over 10,000 temporaries", function()
    -- A real GPU may gather 1 GB of garbage, so its temporaries are ten times as large.
    local scale = tensors.device ~= "cpu" and not os.getenv("DDP_CUDA_MODULE") and 10 or 1
    ddp.empty_cache()
    local x, before, most = ddp.ones(20000 * scale), ddp.memory_stats(tensors.device), 0
    for _ = 1, 10000 do
      -- Filling 800 MB would keep the emulator busy for half a minute.
      local _ = tensors.device == "cpu" and x + 1 or ddp.empty(x.shape)
      most = math.max(most, ddp.memory_stats(tensors.device).reserved_bytes)
    end
    assert.is_true(most - before.reserved_bytes < 150 * MEGABYTE * scale)
    assert.is_true(ddp.memory_stats(tensors.device).cache_hits - before.cache_hits > 8000)
  end)

  it("does not pile up host blocks of sizes that keep changing", function()
    process.assert_succeeded(process.run_code(
      [[
      local ddp = require("ddp")
      for size = 1, 400 do
        ddp.empty(size * 10000)
      end
      local stats = ddp.memory_stats()
      assert(stats.peak_reserved_bytes < 150 * 2 ^ 20, stats.peak_reserved_bytes)
    ]],
      { device = "cpu" }
    ))
  end)

  it("gives back the records of a long graph when the cache is emptied", function()
    local ffi = require("ffi")
    ffi.cdef("struct heap_usage { size_t before[7], used_bytes, after[2]; } mallinfo2(void);")
    local function used_bytes()
      ddp.empty_cache()
      return tonumber(ffi.C.mallinfo2().used_bytes)
    end
    local function build_graph()
      local x = ddp.ones(1, { device = "cpu", requires_grad = true })
      for _ = 1, 20000 do
        x = -x
      end
    end
    local before = used_bytes()
    build_graph()
    assert.is_true(used_bytes() - before < 3 * MEGABYTE)
  end)

  it("lets backward free activations without the collector", function()
    local x = ddp.ones(MEGABYTE / 4, { requires_grad = true })
    local loss = x:exp():exp():exp():sum()
    ddp.empty_cache()
    local before = ddp.memory_stats(tensors.device).allocated_bytes
    collectgarbage("stop")
    loss:backward()
    local after = ddp.memory_stats(tensors.device).allocated_bytes
    collectgarbage("restart")
    -- Three saved results go, and one gradient comes.
    assert.equal(2 * MEGABYTE, before - after)
  end)

  it("raises at the user's line when memory runs out, and goes on", function()
    tensors.assert_raises(function()
      ddp.zeros(2 ^ 45)
    end, "zeros: out of memory on " .. tensors.device, "1.34218e+08 MB")
    assert.equal(3, ddp.ones(3):sum():item())
  end)

  it("collects and tries again before it gives up, in backward too", function()
    process.assert_succeeded(process.run_code([[
      local ddp = require("ddp")
      ddp.set_memory_limit(10 * 2 ^ 20, ddp.dist.device())
      local x = ddp.ones(2 ^ 18, { requires_grad = true })
      for _ = 1, 20 do
        local loss = (x * x + x):sum()
        ddp.empty(6 * 2 ^ 18)
        loss:backward()
      end
      assert(x.grad:eq(60):all():item())
      assert(not pcall(ddp.empty, 9 * 2 ^ 18))
    ]]))
  end)
end)
