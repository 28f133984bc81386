local ddp = require("ddp")
local process = require("spec.support.process")
local support = require("spec.support")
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

  it("cuts small blocks from a large free one, and merges them again", function()
    process.assert_succeeded(process.run_code([[
      local ddp, free = require("ddp"), require("ddp.internal.handle").free
      local function reserved_after(count)
        local blocks = {}
        for place = 1, count do
          blocks[place] = ddp.empty(3 * 2 ^ 22 / count - 1024)
        end
        for place = 0, count - 1 do
          free(blocks[place * 7 % count + 1])
        end
        return ddp.memory_stats(ddp.dist.device()).peak_reserved_bytes
      end
      for _, count in ipairs({ 1, 96, 3, 384, 1 }) do
        assert(reserved_after(count) == 48 * 2 ^ 20, reserved_after(count))
      end
    ]]))
  end)

  it("keeps random blocks apart, counts them, and gives all back", function()
    process.assert_succeeded(process.run_code([[
      local ddp, free = require("ddp"), require("ddp.internal.handle").free
      local device = ddp.dist.device()
      -- The emulator would take long to fill large blocks, so there they only take up room.
      local most_filled, steps = device == "cpu" and math.huge or 2 ^ 13, device == "cpu" and 4000 or 1000
      local live, live_bytes, most_bytes = {}, 0, 0
      local function drop(place)
        local block = table.remove(live, place)
        if block.tensor:numel() <= most_filled then
          local matches = block.tensor:eq(block.mark)
          local all = matches:all()
          assert(all:item(), "a block was overwritten")
          free(matches)
          free(all)
        end
        live_bytes = live_bytes - 8 * block.tensor:numel()
        free(block.tensor)
      end
      math.randomseed(5)
      for step = 1, steps do
        -- The number of blocks rises and falls, and their sizes run from 8 bytes to 4 MB.
        if #live > 0 and math.random() < (step % 500 < 300 and 0.3 or 0.8) then
          drop(math.random(#live))
        else
          local tensor = ddp.empty({ math.floor(2 ^ (19 * math.random())) }, { dtype = "int64" })
          live[#live + 1] = { tensor = tensor:numel() > most_filled and tensor or tensor:fill_(step), mark = step }
          live_bytes = live_bytes + 8 * tensor:numel()
        end
        if step % 900 == 0 then
          ddp.empty_cache()
        end
        local stats = ddp.memory_stats(device)
        most_bytes = math.max(most_bytes, live_bytes)
        assert(live_bytes <= stats.allocated_bytes and stats.allocated_bytes <= live_bytes + 4096 * #live)
        assert(stats.allocated_bytes <= stats.reserved_bytes and stats.reserved_bytes < 1.15 * most_bytes + 2 ^ 25)
      end
      while live[1] do
        drop(1)
      end
      ddp.empty_cache()
      assert(most_bytes > 2 ^ 25 and ddp.memory_stats(device).reserved_bytes == 0)
    ]]))
  end)

  it("returns to the host the gaps that no block fits, and what an earlier phase needed", function()
    process.assert_succeeded(process.run_code(
      [[
      local ddp, free = require("ddp"), require("ddp.internal.handle").free
      local blocks, pins = {}, {}
      for place = 1, 5 do
        blocks[place], pins[place] = ddp.empty(5 * 2 ^ 20), ddp.empty(2 ^ 14)
      end
      for _, block in ipairs(blocks) do
        free(block)
      end
      free(ddp.empty(25 * 2 ^ 20))
      local peak = io.open("/proc/self/status"):read("*a"):match("VmHWM:%s*(%d+)") * 1024
      assert(ddp.memory_stats().peak_reserved_bytes < 125 * 2 ^ 20, ddp.memory_stats().peak_reserved_bytes)
      assert(os.getenv("ASAN_OPTIONS") or peak < 160 * 2 ^ 20, peak)
      for _ = 1, 3000 do
        ddp.empty(2 ^ 20)
      end
      assert(ddp.memory_stats().reserved_bytes < 100 * 2 ^ 20, ddp.memory_stats().reserved_bytes)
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

describe("a minor collection", function()
  it("frees and changes nothing that can be reached", function()
    for seed = 1, 2 do
      local result = process.run_script("spec/core/random_heap.lua", { device = "cpu", arguments = { seed, 20000 } })
      assert.equal("0\n", process.assert_succeeded(result))
    end
  end)

  it("frees young tensors wherever they were kept, also after they have survived others", function()
    process.assert_succeeded(process.run_code([[
      local ddp, memory = require("ddp"), require("ddp.internal.memory")
      local function variable()
        local held
        local function set(value)
          held = value
        end
        -- Compiled while `held` is on the stack, which makes Debian 12's LuaJIT leave out the write barrier.
        for _ = 1, 1000 do
          table.sort({ {}, {} }, set)
        end
        return set, function()
          return held
        end
      end
      local old, set, get = {}, variable()
      local resume = coroutine.wrap(function(held)
        while true do
          held = coroutine.yield()
        end
      end)
      resume()
      local function set_field(value)
        old.field = value
      end
      local function megabytes()
        memory.collect_young()
        return ddp.memory_stats(ddp.dist.device()).allocated_bytes / 2 ^ 20
      end
      collectgarbage()
      collectgarbage("stop")
      assert(megabytes() == 0)
      for _, keep in ipairs({ set, set_field, resume }) do
        keep({ { ddp.empty(2 ^ 18) } })
        assert(megabytes() == 1 and megabytes() == 1)
        keep(nil)
        assert(megabytes() == 0)
      end
      assert(get() == nil and not collectgarbage("isrunning"))
    ]]))
  end)

  it("leaves no young tensor behind when the state is closed", function()
    local output = process.assert_succeeded(process.run_code(
      [[
      local ddp = require("ddp")
      kept, witness = ddp.ones(3), newproxy(true)
      getmetatable(witness).__gc = function()
        print(ddp.memory_stats().allocated_bytes)
      end
    ]],
      { device = "cpu" }
    ))
    assert.equal("0\n", output)
  end)

  it("gives way to full ones on a LuaJIT of unknown layout", function()
    process.assert_succeeded(process.run_code(
      [[
      local ddp = require("ddp")
      for _ = 1, 300 do
        ddp.empty(2 ^ 18)
      end
      assert(ddp.memory_stats().peak_allocated_bytes < 40 * 2 ^ 20, ddp.memory_stats().peak_allocated_bytes)
    ]],
      {
        device = "cpu",
        flags = { "-e", 'require("ddp.internal.minor_gc").is_supported = function() end' },
      }
    ))
  end)
end)

describe("four ranks in a control group of 400 MB", function()
  -- The group is a folder, mounted where only this job sees it, and the ranks keep its usage up to date themselves.
  local JOB = [[
    local ddp = require("ddp")
    local dist = ddp.dist
    local function note_usage()
      local bytes = dist.sum(io.open("/proc/self/status"):read("*a"):match("RssAnon:%s*(%d+)") * 1024 + dist.rank())
      for _, name in ipairs(dist.rank() == 0 and { "memory.current", "memory/memory.usage_in_bytes" } or {}) do
        local file = assert(io.open("/sys/fs/cgroup/" .. name, "w"))
        file:write(("%d\n"):format(bytes + 100 * 2 ^ 20))
        file:close()
      end
      dist.barrier()
      return bytes / 2 ^ 20
    end
    local function fill(takes_part)
      local kept, used = {}, note_usage()
      local succeeded, problem = takes_part, nil
      while dist.sum(succeeded and 1 + dist.rank() or 0) > 0 do
        if succeeded then
          succeeded, problem = pcall(function()
            kept[#kept + 1] = ddp.empty(2 ^ 20)
          end)
        end
        dist.barrier()
        used = note_usage()
        assert(used < 400, used)
      end
      assert(used > 360, used)
      assert(not takes_part or problem:find("job.lua:%d+: empty: out of memory on cpu: .* other ranks"), problem)
    end
    fill(true)
    ddp.empty_cache()
    fill(dist.rank() == 2)
  ]]

  local function in_namespace(script, ...)
    return process.run_command({ "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", ... })
  end

  it("get an error before they fill it, together or one alone", function()
    local probe = in_namespace("mount --bind spec /sys/fs/cgroup")
    if probe.code ~= 0 then
      return pending("this needs the privilege to make namespaces: " .. probe.stderr)
    end
    local limit, half_of_cached = ("%d\n"):format(400 * MEGABYTE), 50 * MEGABYTE
    local files = {
      ["job.lua"] = JOB,
      ["memory.max"] = limit,
      ["memory.stat"] = ("inactive_file %d\nactive_file %d\n"):format(half_of_cached, half_of_cached),
      ["memory/memory.limit_in_bytes"] = limit,
      ["memory/memory.stat"] = ("total_inactive_file %d\n"):format(2 * half_of_cached),
    }
    process.with_folder(files, function(folder)
      local script = 'mount --bind "$1" /sys/fs/cgroup && exec "$2" --device cpu -n 4 "$1/job.lua"'
      process.assert_succeeded(
        in_namespace("export LSAN_OPTIONS=detect_leaks=0; " .. script, folder, support.executable)
      )
    end)
  end)
end)
