--- Lua's collector cannot see tensor memory, so the engine's allocator says when to look for dead tensors. Most are
--- young, and a minor collection finds them. A full one follows if more memory is in use than was ever found alive.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ffi = require("ffi")
local minor_gc = require("ddp.internal.minor_gc")
local native = require("ddp.internal.native")
local nursery = require("ddp.internal.nursery")

local C, clock = native.C, minor_gc.thread_seconds
local is_due = C.ddp_memory_collection_flag()

local has_minor = ffi.abi("gc64") and minor_gc.is_supported()

local memory = {}

--- Each kind of collection is put off, within bounds, while it takes more than this share of the time.
local MOST_TIME_SHARE = 1 / 10
--- A full collection is made without a need once it costs only this share.
local IDLE_TIME_SHARE = 1 / 500
local LONGEST_INTERVAL = 16
local MOST_GROWTH_PER_HEAP_BYTE = 4

local interval = 1
local minor_ended_at = clock()
local full_ended_at, full_seconds_per_byte = minor_ended_at, 3e-9

---@return number
local function heap_bytes()
  return collectgarbage("count") * 1024
end

--- Takes a time that grows with Lua's heap.
local function collect_fully()
  local started_at, bytes = clock(), heap_bytes()
  collectgarbage()
  nursery.sweep(true)
  if has_minor then
    minor_gc.collect(true)
  end
  C.ddp_memory_collected(true, interval)
  full_ended_at = clock()
  full_seconds_per_byte, minor_ended_at = (full_ended_at - started_at) / bytes, full_ended_at
end

--- Finds the dead among the young tensors.
function memory.collect_young()
  if not has_minor then
    return
  end
  local started_at = clock()
  local are_old = minor_gc.collect(false)
  local share = (clock() - started_at) / (clock() - minor_ended_at)
  nursery.sweep(are_old)
  if are_old then
    minor_gc.collect(true) -- Or each one to come would go through the table of finalizers, which has just changed.
  elseif share > MOST_TIME_SHARE then
    interval = math.min(2 * interval, LONGEST_INTERVAL)
  elseif share < MOST_TIME_SHARE / 3 then
    interval = math.max(interval / 2, 1)
  end
  minor_ended_at = clock()
end

local function collect_as_needed()
  memory.collect_young()
  local growth = tonumber(C.ddp_memory_collected(false, interval))
  local share = full_seconds_per_byte * heap_bytes() / (clock() - full_ended_at)
  if
    share < (growth > 0 and MOST_TIME_SHARE or IDLE_TIME_SHARE) or growth > MOST_GROWTH_PER_HEAP_BYTE * heap_bytes()
  then
    collect_fully()
  end
end

--- Frees all that can be freed. That includes what compiled traces of the script's closures keep.
function memory.collect()
  pcall(jit.flush) -- A finalizer may not.
  collect_fully()
end

--- Best called before memory is taken, when the arguments of the last call are dead too.
function memory.collect_if_due()
  if is_due[0] then
    collect_as_needed()
  end
end

--- Calls a function of the engine, again after a collection if memory ran out, and raises if it fails.
---@param fn function
---@param ... any
function memory.call_retrying(fn, ...)
  memory.collect_if_due()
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

--- set_memory_limit(bytes, device = "cpu"): sets how many bytes of a device tensors may take. The default is what it
--- has free.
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
