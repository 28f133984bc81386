--- What all learning-rate schedulers share. A schedule adds its settings and one formula.
---
--- `last_epoch` is how many steps were taken, so it is 0 once a scheduler is made, as in PyTorch. Most formulas change
--- the group's present rate rather than replace it, so that schedulers and the user's own changes combine.
local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local keywords = require("ddp.internal.keywords")
local options = require("ddp.optim.options")

---@class ddp.optim.Schedule
---@field name string
---@field arguments string[] between `optimizer` and `last_epoch`
---@field read fun(self: ddp.optim.Scheduler, check: ddp.Checks, given: table<string, any>) keeps the settings
---@field saved string[]? the settings that a state dict holds, if not all the arguments
---@field rate? fun(self: ddp.optim.Scheduler, rate: number, group: integer): number from the rate of the epoch before

--- Sets an optimiser's learning rates, at each `step`.
---@class ddp.optim.Scheduler
---@field optimizer ddp.optim.Optimizer
---@field last_epoch integer how many steps were taken
---@field base_lrs number[] each group's initial rate
---@field [string] any
local Scheduler = {}
Scheduler.__index = Scheduler

---@param value any
---@return boolean
function Scheduler.is_scheduler(value)
  return type(value) == "table" and getmetatable(value) ~= nil and value.is_scheduler == Scheduler.is_scheduler
end

---@return string
function Scheduler:__tostring()
  local rates = {}
  for index, group in ipairs(self.optimizer.param_groups) do
    rates[index] = ("%g"):format(group.lr)
  end
  return ("%s(last_epoch = %d, lr = %s)"):format(self.schedule.name, self.last_epoch, table.concat(rates, ", "))
end

---@param self any
---@param method string
local function require_colon(self, method)
  if not Scheduler.is_scheduler(self) then
    errors.raise("%s: call it with a colon, as in scheduler:%s()", method, method)
  end
end

--- Moves to the next epoch and sets each group's rate.
function Scheduler:advance()
  local groups, rates, name = self.optimizer.param_groups, {}, self.schedule.name
  for index, group in ipairs(groups) do
    group.initial_lr = group.initial_lr or group.lr
    self.base_lrs[index] = self.base_lrs[index] or group.initial_lr
  end
  self.last_epoch = self.last_epoch + 1
  for index, group in ipairs(groups) do
    rates[index] = checks(name):number("the learning rate", self.schedule.rate(self, group.lr, index), 0, math.huge)
  end
  for index, group in ipairs(groups) do
    group.lr = rates[index]
  end
  self._last_lr = rates
end

--- Starts again from the initial rates.
function Scheduler:restart()
  for _, group in ipairs(self.optimizer.param_groups) do
    group.lr = group.initial_lr or group.lr
  end
  self.last_epoch = -1
  self:advance()
end

--- step(): moves to the next epoch's rates. Call it after the optimiser's step.
---@param extra any
function Scheduler:step(extra)
  require_colon(self, "step")
  if extra ~= nil then
    errors.raise("step: a scheduler's step takes no arguments; it counts the epochs itself")
  end
  self:advance()
end

--- The rate that this scheduler last gave each group.
---@return number[]
function Scheduler:get_last_lr()
  require_colon(self, "get_last_lr")
  return options.copy(self._last_lr)
end

---@param schedule ddp.optim.Schedule
---@return string[]
local function saved_names(schedule)
  return { "last_epoch", "base_lrs", "_last_lr", unpack(schedule.saved or schedule.arguments) }
end

--- Plain values. The present rates belong to the optimiser, so save its state too.
---@return table<string, any>
function Scheduler:state_dict()
  require_colon(self, "state_dict")
  local saved = {}
  for _, name in ipairs(saved_names(self.schedule)) do
    saved[name] = options.copy(self[name])
  end
  return saved
end

--- Raises unless `saved` is the state of such a scheduler.
---@param saved any
---@param group_count integer? that the optimiser will have by then
function Scheduler:check_state(saved, group_count)
  local check = checks("load_state_dict")
  check:that("state_dict", saved, type(saved) == "table", "what a scheduler's state_dict() returns")
  for _, name in ipairs(saved_names(self.schedule)) do
    if type(saved[name]) ~= type(self[name]) then
      errors.raise("load_state_dict: it lacks %s; was it saved by %s?", name, self.schedule.name)
    end
  end
  check:integer("last_epoch", saved.last_epoch, -1)
  if #saved.base_lrs > (group_count or #self.optimizer.param_groups) then
    local message = "load_state_dict: it is for %d parameter groups, but the optimiser has %d"
    errors.raise(message, #saved.base_lrs, #self.optimizer.param_groups)
  end
end

--- If the state does not fit, it raises and changes nothing.
---@param saved table<string, any>
function Scheduler:load_state_dict(saved)
  require_colon(self, "load_state_dict")
  self:check_state(saved)
  for _, name in ipairs(saved_names(self.schedule)) do
    self[name] = options.copy(saved[name])
  end
end

--- Takes the first step, in the constructor.
function Scheduler:begin()
  self.is_beginning = true
  self:advance()
  self.is_beginning = nil
end

--- Returns the constructor of a schedule's schedulers: (optimizer, its arguments, last_epoch = -1).
---@param schedule ddp.optim.Schedule
---@param class table? their metatable, if it is not Scheduler
---@return fun(optimizer: ddp.optim.Optimizer, ...: any): ddp.optim.Scheduler
function Scheduler.define(schedule, class)
  local check, names = checks(schedule.name), { "optimizer", unpack(schedule.arguments) }
  names[#names + 1] = "last_epoch"
  ---@param ... any
  ---@return ddp.optim.Scheduler
  return function(...)
    local given = keywords(schedule.name, names, ...)
    local optimizer = given.optimizer
    check:that("optimizer", optimizer, getmetatable(optimizer) == Optimizer, "an optimiser")
    local self = setmetatable({ optimizer = optimizer, schedule = schedule, base_lrs = {} }, class or Scheduler)
    self.last_epoch = check:integer("last_epoch", given.last_epoch, -1, -1)
    for index, group in ipairs(optimizer.param_groups) do
      if self.last_epoch >= 0 and not group.initial_lr then
        local message = "%s: to resume at last_epoch, group %d needs initial_lr; load the optimiser's state first"
        errors.raise(message, schedule.name, index)
      end
    end
    schedule.read(self, check, given)
    self:begin()
    table.insert(optimizer:schedulers(), self)
    return self
  end
end

return Scheduler
