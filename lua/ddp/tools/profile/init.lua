--- ddp.profile: records a function on every rank, and brings the records together.
---
--- A rank whose function raises sends nothing more, as anywhere else: its error ends the job, or, if it is caught, the
--- others' next collective meets a different one and raises.
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local clock = require("ddp.tools.profile.clock")
local errors = require("ddp.internal.errors")
local host_collectives = require("ddp.dist.host_collectives")
local native = require("ddp.internal.native")
local recording = require("ddp.tools.profile.recording")
local report = require("ddp.tools.profile.report")
local statistics_of = require("ddp.tools.profile.statistics")
local trace = require("ddp.tools.profile.trace")
local unwind = require("ddp.internal.unwind")

local C = native.C

---@class ddp.ProfileOptions
---@field path string? where rank 0 writes the trace
---@field rows integer? of the longest table (20); 0 prints nothing
---@field max_events integer? that the trace holds of each rank (200000)

local profile = {}

---@type ddp.Profile?
profile.last = nil

local START, END = "the start of ddp.profile", "the end of ddp.profile"
local OPTIONS = { path = true, rows = true, max_events = true }
local check, check_range = checks("profile"), checks("profile_range")

---@param given any
---@return ddp.ProfileOptions
local function options_from(given)
  given = type(given) == "table" and given or { path = given }
  for name in pairs(given) do
    if not OPTIONS[name] then
      errors.raise("profile: there is no option %s; it takes path, rows and max_events", errors.describe(name))
    end
  end
  local path = given.path
  local is_path = type(path) == "string" and path ~= "" and not path:find("%z")
  check:that("path", path, type(path) == "nil" or is_path, "a file's name, or nil for no trace")
  local max_events = check:integer("max_events", given.max_events, 1, 200000)
  check:that("max_events", max_events, max_events <= 1e7, "at most 10000000")
  return { path = path, rows = check:integer("rows", given.rows, 0, 20), max_events = max_events }
end

--- Raises on every rank if rank 0 has a problem.
---@param name string
---@param problem string?
local function require_written(name, problem)
  problem = host_collectives.broadcast_text(name, problem or "", 0)
  if problem ~= "" then
    errors.raise("profile: cannot write the trace: %s", problem)
  end
end

--- The ranks send in turn, so that no more than one rank's events are added to anyone's memory.
---@param path string
---@param records ddp.ProfileRecord[]
---@param events string
local function write_trace(path, records, events)
  local writer = C.ddp_job_rank() == 0 and trace.open(path, records) or nil
  for rank = 0, #records - 1 do
    local sent = rank == 0 and events
      or host_collectives.broadcast_text(END, rank == C.ddp_job_rank() and events or "", rank)
    if writer then
      writer:add_rank(rank, records[rank + 1], sent)
    end
  end
  local problem = writer and writer:close(#records)
  require_written(END, problem and path .. ": " .. problem)
end

---@param options ddp.ProfileOptions
---@param before ddp.ProfileOffset
---@param succeeded boolean
---@param ... any
---@return any ...
local function finish(options, before, succeeded, ...)
  local record, events = recording.stop()
  if not succeeded then
    unwind.resume((...))
  end
  record.before, record.after = before, clock.measure(END)
  local records, count = host_collectives.gather_values(END, record)
  for position = 1, count do
    if not records[position] then
      errors.raise("profile: rank %d is out of data and has joined; put ddp.profile around the join", position - 1)
    end
  end
  profile.last = statistics_of(records)
  if C.ddp_job_rank() == 0 and options.rows > 0 then
    print(report(profile.last, options.rows))
  end
  if options.path then
    write_trace(options.path, records, events)
  end
  return ...
end

---@param given any
---@param fn function
---@param ... any
---@return any ...
function profile.run(given, fn, ...)
  local options = options_from(given)
  check:callable("fn", fn)
  if recording.is_on then
    errors.raise("profile: a profile is already being recorded; to name a part of it, use ddp.profile_range")
  end
  local path = host_collectives.broadcast_text(START, options.path or "", 0)
  options.path = path ~= "" and path or nil
  require_written(START, options.path and C.ddp_job_rank() == 0 and trace.obstacle(path) or nil)
  local before = clock.measure(START)
  recording.start(options.path and options.max_events or 0)
  return finish(options, before, xpcall(fn, unwind.note, ...))
end

---@param name string
---@param fn function
---@param ... any
---@return any ...
function profile.range(name, fn, ...)
  check_range:that("name", name, type(name) == "string", "a string")
  check_range:callable("fn", fn)
  if not recording.is_on then
    return fn(...)
  end
  C.ddp_profile_open_range(name, call_site.find())
  return unwind.finally(function()
    C.ddp_profile_close_range()
  end, nil, fn, ...)
end

return profile
