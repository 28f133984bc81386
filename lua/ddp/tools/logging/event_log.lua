--- One run of TensorBoard's: a folder, and the file in it to which this process adds events.
local events = require("ddp.tools.logging.events")
local ffi = require("ffi")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")

local C = native.C

---@class ddp.logging.Settings
---@field purge_step integer?
---@field flush_secs number
---@field filename_suffix string

---@class ddp.logging.EventLog
---@field private folder string
---@field private settings ddp.logging.Settings
---@field private purge_step integer? nil once the purge is written
---@field private file ffi.cdata*?
---@field private sync_due number
local EventLog = {}
EventLog.__index = EventLog

---@param file ffi.cdata*
---@param step integer
---@param content string
---@param wall_time number?
local function append(file, step, content, wall_time)
  local event = events.event(wall_time or C.ddp_wall_time(), step, content)
  memory.call_retrying(C.ddp_event_file_append, file, event, #event)
end

--- Starts a new file, unless one is open.
---@return ffi.cdata*
function EventLog:open()
  if not self.file then
    ---@type any
    local result = ffi.new("ddp_event_file *[1]")
    native.check(C.ddp_event_file_create(self.folder, self.settings.filename_suffix, result))
    local file = ffi.gc(result[0], C.ddp_event_file_release)
    append(file, 0, events.FILE_VERSION)
    if self.purge_step then
      -- Twice, because TensorBoard's Python loader takes the first that it meets in a folder for the run's start.
      append(file, self.purge_step, events.RESTART)
      append(file, self.purge_step, events.RESTART)
    end
    self.file, self.purge_step, self.sync_due = file, nil, C.ddp_time() + self.settings.flush_secs
  end
  return self.file
end

---@param step integer
---@param content string
---@param wall_time number?
function EventLog:add(step, content, wall_time)
  append(self:open(), step, content, wall_time)
  if C.ddp_time() >= self.sync_due then
    self:flush()
  end
end

function EventLog:flush()
  if self.file then
    self.sync_due = C.ddp_time() + self.settings.flush_secs
    native.check(C.ddp_event_file_sync(self.file))
  end
end

function EventLog:close()
  local file = self.file
  if file then
    self.file = nil
    local status = C.ddp_event_file_sync(file)
    C.ddp_event_file_release(ffi.gc(file, nil))
    native.check(status)
  end
end

---@param folder string
---@param settings ddp.logging.Settings
---@return ddp.logging.EventLog
return function(folder, settings)
  return setmetatable({ folder = folder, settings = settings, purge_step = settings.purge_step }, EventLog)
end
