--- Reads a profile's trace with an independent JSON parser.
local json = require("dkjson")
local utils = require("pl.utils")

local trace_file = {}

local ROUNDING = 1e-4

--- Asserts that any two slices of a track are apart, or one is inside the other, and gives each its `parent`.
local function nest(slices)
  table.sort(slices, function(first, second)
    return first.ts < second.ts or first.ts == second.ts and first.dur > second.dur
  end)
  local open = {}
  for _, slice in ipairs(slices) do
    assert(slice.ts >= 0 and slice.dur >= 0, slice.name .. " has a negative time")
    slice.finish = slice.ts + slice.dur
    while #open > 0 and open[#open].finish <= slice.ts + ROUNDING do
      open[#open] = nil
    end
    slice.parent = open[#open]
    assert(not slice.parent or slice.finish <= slice.parent.finish + ROUNDING, slice.name .. " overlaps another slice")
    open[#open + 1] = slice
  end
end

--- Returns the slices by process and thread, as in `tracks["rank 0"].compute`, and the names of the instant events.
function trace_file.read(path)
  local events = assert(json.decode(assert(utils.readfile(path)))).traceEvents
  local tracks, processes, threads, marks = {}, {}, {}, {}
  for _, event in ipairs(events) do
    if event.ph == "M" and event.name == "process_name" then
      processes[event.pid] = {}
      tracks[event.args.name] = processes[event.pid]
    end
  end
  for _, event in ipairs(events) do
    if event.ph == "M" and event.name == "thread_name" then
      threads[event.tid] = {}
      processes[event.pid][event.args.name] = threads[event.tid]
    elseif event.ph == "X" then
      table.insert(threads[event.tid], event)
    elseif event.ph == "i" then
      marks[#marks + 1] = event.name
    end
  end
  for _, slices in pairs(threads) do
    nest(slices)
  end
  return tracks, marks
end

--- The items of a list that have all these fields.
function trace_file.matching(list, fields)
  return require("pl.tablex").filter(list, function(item)
    for name, value in pairs(fields) do
      if item[name] ~= value then
        return false
      end
    end
    return true
  end)
end

--- The only one.
function trace_file.only(list, fields)
  local found = trace_file.matching(list, fields)
  assert(#found == 1, ("%d items match %s"):format(#found, require("pl.pretty").write(fields, "")))
  return found[1]
end

return trace_file
