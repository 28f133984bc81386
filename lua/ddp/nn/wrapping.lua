--- Where a wrapper such as nn.DDP attaches to a model, to be told of new members and to intercept calls from outside.
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")

---@class ddp.nn.WrapperEvents
--- Runs after a module of the model gained, lost or replaced a member. A change inside a plain table is noticed at the
--- next traversal, or `registry.poll`.
---@field members_changed fun(record: ddp.nn.Record, only_buffers: boolean)
--- Runs in place of each user-defined method that is called from outside the model. It must return
--- `proceed(module, ...)`, with these arguments or others; hooks run inside `proceed`.
---@field enter fun(proceed: function, module: ddp.nn.Module, ...: any): ...
--- Around the outermost reset method. The second runs before its hooks, and again after them.
---@field reset_begins fun()
---@field reset_ends fun()
--- If there is one, it is given that method with its hooks, and must return `run(...)`.
---@field around_reset (fun(run: function, ...: any): ...)?
--- The wrapper's own state, which this folder never reads.
---@field replicated ddp.parallel.Replicated|false|nil

---@class ddp.nn.Wrapper
---@field root ddp.nn.Record
---@field records ddp.nn.Record[]
---@field events ddp.nn.WrapperEvents
---@field running string|false the method through which the model was entered
---@field number integer in the order of attaching
---@field resetting { running: string|false }
local Wrapper = {}
Wrapper.__index = Wrapper

--- The wrappers whose models have had a module in common with another's.
---@type table<ddp.nn.Wrapper, boolean>
local sharing = setmetatable({}, { __mode = "k" })

--- They may answer a change with a collective, so all ranks must find the same ones alive, in the same order.
---@return ddp.nn.Wrapper[]
local function sharing_wrappers()
  collectgarbage()
  local wrappers = {}
  for wrapper in pairs(sharing) do
    wrappers[#wrappers + 1] = wrapper
  end
  table.sort(wrappers, function(first, second)
    return first.number < second.number
  end)
  return wrappers
end

--- Makes exactly the modules that are now in the model point here.
function Wrapper:claim_modules()
  local records = {}
  tree.traverse(self.root, function(record)
    records[#records + 1] = record
  end)
  for _, record in ipairs(self.records) do
    if record.wrapper == self then
      record.wrapper = nil
    end
  end
  for _, record in ipairs(records) do
    if record.wrapper and record.wrapper ~= self then
      sharing[record.wrapper], sharing[self] = true, true
    end
    record.wrapper = self
  end
  self.records = records
end

---@param record ddp.nn.Record
---@param only_buffers boolean
function Wrapper:members_changed(record, only_buffers)
  if only_buffers then
    self.events.members_changed(record, true)
    return
  end
  for _, wrapper in ipairs(sharing[self] and sharing_wrappers() or { self }) do
    wrapper:claim_modules()
    wrapper.events.members_changed(record, false)
  end
end

local wrapping = {}

--- Attaches `events` to a model and to all its submodules, present and future. Of several wrappers that have a module,
--- all are told of its members, and the last intercepts its calls.
---@param model ddp.nn.Module
---@param events ddp.nn.WrapperEvents
function wrapping.attach(model, events)
  local wrapper = { root = tree.record(model, "attach"), records = {}, events = events, running = false }
  registry.wrappers = registry.wrappers + 1
  wrapper.resetting, wrapper.number = { running = false }, registry.wrappers
  setmetatable(wrapper, Wrapper):claim_modules()
end

return wrapping
