--- Where a wrapper such as nn.DDP attaches to a model, to hear of new members and to surround calls from outside.
local calls = require("ddp.nn.calls")
local tree = require("ddp.nn.tree")

---@class ddp.nn.WrapperEvents
--- Runs after a module of the model gained, lost or replaced a member. A change inside a plain table is noticed at the
--- next traversal, or when `registry.changes` is read.
---@field members_changed fun(module: ddp.nn.Module)?
--- Runs in place of each user-defined method that is called from outside the model. It must return
--- `proceed(...)`, with these arguments or others; hooks run inside `proceed`.
---@field enter (fun(method: string, proceed: function, ...: any): ...)?

---@class ddp.nn.Wrapper
---@field root ddp.nn.Record
---@field records ddp.nn.Record[]
---@field events ddp.nn.WrapperEvents
---@field running string|false
local Wrapper = {}
Wrapper.__index = Wrapper

--- Makes exactly the modules that are now in the model point here.
function Wrapper:claim_modules()
  local records = {}
  tree.walk(self.root, function(record)
    records[#records + 1] = record
  end)
  for _, record in ipairs(self.records) do
    if record.wrapper == self then
      record.wrapper = nil
      calls.update_tracking(record)
    end
  end
  for _, record in ipairs(records) do
    record.wrapper = self
    calls.update_tracking(record)
  end
  self.records = records
end

---@param module ddp.nn.Module
function Wrapper:members_changed(module)
  self:claim_modules()
  if self.events.members_changed then
    self.events.members_changed(module)
  end
end

local wrapping = {}

--- Attaches `events` to a model and to all its submodules, present and future. A module has one wrapper: the last.
---@param model ddp.nn.Module
---@param events ddp.nn.WrapperEvents
function wrapping.attach(model, events)
  local wrapper = { root = tree.record(model, "attach"), records = {}, events = events, running = false }
  setmetatable(wrapper, Wrapper):claim_modules()
end

return wrapping
