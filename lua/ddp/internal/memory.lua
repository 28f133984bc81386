--- Lua's collector cannot see tensor memory, so the engine's allocator says when it should run.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ffi = require("ffi")
local native = require("ddp.internal.native")

local C = native.C
local is_due = C.ddp_memory_collection_flag()

local memory = {}

function memory.collect()
  collectgarbage()
  C.ddp_memory_collected(collectgarbage("count") * 1024)
end

function memory.collect_if_due()
  if is_due[0] then
    memory.collect()
  end
end

--- Calls a function of the engine, again after a collection if memory ran out, and raises if it fails.
---@param fn function
---@param ... any
function memory.call_retrying(fn, ...)
  local status = fn(...)
  if status == C.DDP_OUT_OF_MEMORY then
    memory.collect()
    status = fn(...)
  end
  native.check(status)
end

---@param subject string
---@param device any
---@return string
local function device_name(subject, device)
  return checks(subject):that("device", device or "cpu", type(device or "cpu") == "string", 'a device such as "cpu"')
end

local COUNTERS = "allocated_bytes peak_allocated_bytes reserved_bytes peak_reserved_bytes allocations cache_hits"

--- memory_stats(device = "cpu"): the bytes that tensors hold (allocated) and that the cache holds with them (reserved),
--- and their peaks.
---@param ... any
---@return table<string, number>
function memory.stats(...)
  ---@type any
  local counters = ffi.new("ddp_memory_stats")
  local device = device_name("memory_stats", arguments.parse("memory_stats", { "device" }, ...))
  native.check(C.ddp_memory_statistics(device, counters))
  local stats = {}
  for name in COUNTERS:gmatch("%S+") do
    stats[name] = tonumber(counters[name])
  end
  return stats
end

--- set_memory_limit(bytes, device = "cpu"): sets how many bytes of a device tensors may take. The default is all that
--- it has.
---@param ... any
function memory.set_limit(...)
  local bytes, device = arguments.parse("set_memory_limit", { "bytes", "device" }, ...)
  checks("set_memory_limit"):integer("bytes", bytes, 1)
  native.check(C.ddp_memory_set_limit(device_name("set_memory_limit", device), bytes))
end

--- Returns unused memory to the system.
function memory.empty_cache()
  memory.collect()
  C.ddp_memory_empty_cache()
end

return memory
