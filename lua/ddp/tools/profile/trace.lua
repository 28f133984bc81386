--- Writes Chrome's trace-event JSON, which Perfetto opens: a process for each rank, and a thread for each track.
local clock = require("ddp.tools.profile.clock")
local ffi = require("ffi")

local trace = {}

local COMPUTE, HELD_UP, FIRST_GROUP = 1, 2, 3

---@param text string
---@return string
local function quoted(text)
  local escaped = text:gsub('[%c"\\]', function(letter)
    return ("\\u%04x"):format(letter:byte())
  end)
  return '"' .. escaped .. '"'
end

---@param row ddp.ProfileRow
---@return string name
---@return string category
local function title_of(row)
  if row.kind == "operator" then
    return row.name, row.name:find("_step$") and "optimizer" or "operator"
  elseif row.name == "fused" then
    return (row.kind == "backward" and "fused backward: " or "fused: ") .. row.part, row.kind
  elseif row.kind == "backward" and row.part ~= "" then
    local name = row.name == "backward" and row.name or row.name .. " backward"
    return row.part == row.name and name or name .. ": " .. row.part, "backward"
  elseif row.kind == "waiting" then
    return "waiting for " .. row.detail, "waiting"
  elseif row.kind == "communication" then
    return "exchanging " .. row.name, "communication"
  end
  return row.name, row.kind
end

--- What all events of a row share: the start of an object, which ends in an open list of arguments.
---@param row ddp.ProfileRow
---@return string
local function opening_of(row)
  local arguments = {}
  local function add(key, text)
    arguments[#arguments + 1] = text ~= "" and ('"%s":%s'):format(key, quoted(text)) or nil
  end
  add("line", row.site)
  add("layer", row.layer)
  if row.kind == "waiting" then
    add("in", row.name)
  else
    add("inputs", row.detail)
  end
  arguments[#arguments + 1] = row.kind == "transfer" and '"bytes":' or nil
  local name, category = title_of(row)
  return ('{"ph":"X","name":%s,"cat":"%s","args":{%s'):format(quoted(name), category, table.concat(arguments, ","))
end

---@param thread integer
---@return string
local function thread_name(thread)
  return thread == COMPUTE and "compute"
    or thread == HELD_UP and "waiting"
    or thread == FIRST_GROUP and "communication"
    or "communication of group " .. thread - FIRST_GROUP
end

---@class ddp.TraceWriter
---@field file file*?
---@field problem string? the first thing that went wrong
---@field origin number the time on rank 0's clock that is shown as 0
local Writer = {}
Writer.__index = Writer

---@param text string
function Writer:write(text)
  if not self.problem then
    self.problem = select(2, self.file:write(text))
  end
end

---@param rank integer
---@param record ddp.ProfileRecord
---@param bytes string an array of ddp_profile_event
function Writer:add_rank(rank, record, bytes)
  -- Whole nanoseconds, so that rounding cannot push an event out of the one around it.
  local function nanoseconds(time)
    return math.floor((clock.align(time, record.before, record.after) - self.origin) * 1e9)
  end
  -- Readers give process 0 a special meaning, and take thread numbers to be unique among processes.
  local process, seen = rank + 1, {}
  local function place(thread)
    if not seen[thread] then
      seen[thread] = ('"pid":%d,"tid":%d'):format(process, thread * 1e6 + process)
      self:write(
        ('{"ph":"M","name":"thread_name",%s,"args":{"name":"%s"}},\n'):format(seen[thread], thread_name(thread))
      )
    end
    return seen[thread]
  end
  local openings, count = {}, #bytes / ffi.sizeof("ddp_profile_event")
  ---@type any
  local events = ffi.new("ddp_profile_event[?]", count)
  ffi.copy(events, bytes, #bytes)
  for index = 0, count - 1 do
    local event = events[index]
    local row, start = record.rows[event.row + 1], nanoseconds(event.start)
    local is_held_up = row.kind == "waiting" or row.kind == "communication"
    local where = place(event.track >= 0 and FIRST_GROUP + event.track or is_held_up and HELD_UP or COMPUTE)
    local size = row.kind == "transfer" and ("%.0f"):format(tonumber(event.bytes)) or ""
    local length = nanoseconds(event.finish) - start
    openings[row] = openings[row] or opening_of(row)
    self:write(('%s%s},%s,"ts":%.3f,"dur":%.3f},\n'):format(openings[row], size, where, start / 1e3, length / 1e3))
  end
  if record.lost_events > 0 then
    local mark = '{"ph":"i","s":"p","name":"the trace was cut here: %d more events",%s,"ts":%.3f},\n'
    self:write(mark:format(record.lost_events, place(COMPUTE), nanoseconds(record.cut_at) / 1e3))
  end
end

--- Returns what went wrong, if anything did.
---@param ranks integer
---@return string?
function Writer:close(ranks)
  for rank = 0, ranks - 1 do
    local name = '{"ph":"M","name":"process_name","pid":%d,"args":{"name":"rank %d"}}%s\n'
    self:write(name:format(rank + 1, rank, rank < ranks - 1 and "," or "]}"))
  end
  local problem = self.file and select(2, self.file:close())
  return self.problem or problem
end

--- A failure does not raise, since other ranks still have events to send: `close` tells it.
---@param path string
---@param records ddp.ProfileRecord[]
---@return ddp.TraceWriter
function trace.open(path, records)
  local file, problem = io.open(path, "w")
  local writer = setmetatable({ file = file, problem = problem, origin = math.huge }, Writer)
  for _, record in ipairs(records) do
    writer.origin = math.min(writer.origin, clock.align(record.start, record.before, record.after))
  end
  writer:write('{"displayTimeUnit":"ms","traceEvents":[\n')
  return writer
end

--- Why a trace could not be written there, or nil. It leaves the place as it was.
---@param path string
---@return string?
function trace.obstacle(path)
  local NO_SUCH_FILE = 2
  local file, problem, code = io.open(path, "r+")
  if code == NO_SUCH_FILE then
    file, problem = io.open(path, "a")
    if file then
      os.remove(path)
    end
  end
  if file then
    file:close()
  end
  return problem
end

return trace
