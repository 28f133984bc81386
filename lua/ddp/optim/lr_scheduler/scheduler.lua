--- The base class of learning-rate schedulers. A subclass adds its settings and `get_lr`.
---
--- `last_epoch` is how many steps were taken, so it is 0 once a scheduler is made, as in PyTorch. Making one changes
--- the optimiser's rates, perhaps after they were loaded, so a scheduler's state holds them too.
local Optimizer = require("ddp.optim.optimizer")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local class = require("ddp.optim.class")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local options = require("ddp.optim.options")

--- optim.lr_scheduler.LRScheduler(optimizer, last_epoch = -1): the base class of schedulers. A class from
--- `LRScheduler:extend("Name")` defines `get_lr`, and keeps its settings in `init`.
---@param made ddp.optim.LRScheduler the class
---@param ... any
---@return ddp.optim.LRScheduler
local function construct(made, ...)
  local self, first = setmetatable({}, made), ...
  self.optimizer = Optimizer.is_optimizer(first) and first or nil
  self:init(...)
  if not rawget(self, "_last_lr") then
    self:_attach(self.optimizer or first)
  end
  table.insert(self.optimizer:schedulers(), self)
  return self
end

--- Sets an optimiser's learning rates, at each `step`.
---@class ddp.optim.LRScheduler
---@field optimizer ddp.optim.Optimizer
---@field last_epoch integer how many steps were taken
---@field base_lrs number[] each group's initial rate
---@field class_name string
---@field super ddp.optim.LRScheduler of a class: its parent
--- The fields that a state dict must have, and the options of a group that the scheduler sets.
---@field required_state string[]
---@field scheduled_options string[]
---@field [string] any
---@overload fun(optimizer: ddp.optim.Optimizer, ...: any): ddp.optim.LRScheduler
local LRScheduler = class.new("LRScheduler", construct)
LRScheduler.required_state, LRScheduler.scheduled_options = {}, { "lr", "initial_lr" }

---@param value any
---@return boolean
function LRScheduler.is_scheduler(value)
  return class.is_instance(value, LRScheduler)
end

--- Makes a class that inherits from this one.
---@param name string
---@return any
function LRScheduler:extend(name)
  return (class.extend(self, name, 'optim.lr_scheduler.LRScheduler:extend("WarmUp")'))
end

--- init(optimizer, last_epoch = -1): takes the constructor's arguments, and sets the first rates. A subclass's keeps
--- its settings in fields; this one runs after it, unless it was called.
---@param ... any
function LRScheduler:init(...)
  self:_attach(arguments.parse(self.class_name, { "optimizer", "last_epoch" }, ...))
end

--- A subclass's hook, which returns each group's rate for `self.last_epoch`.
---@return number[]
function LRScheduler:get_lr()
  errors.raise("%s has no get_lr method; extend it, and return a rate for each group from that", self.class_name)
  return {}
end

---@return string
function LRScheduler:__tostring()
  local rates = {}
  for index, group in ipairs(self.optimizer.param_groups) do
    rates[index] = ("%g"):format(group.lr)
  end
  return ("%s(last_epoch = %d, lr = %s)"):format(self.class_name, self.last_epoch, table.concat(rates, ", "))
end

---@param self any
---@param method string
function LRScheduler.require_colon(self, method)
  if not LRScheduler.is_scheduler(self) then
    errors.raise("%s: call it with a colon, as in scheduler:%s()", method, method)
  end
end

---@param self ddp.optim.LRScheduler
---@return number[]
function LRScheduler._present_rates(self)
  local rates = {}
  for index, group in ipairs(self.optimizer.param_groups) do
    rates[index] = group.lr
  end
  return rates
end

--- Groups may be added at any time.
---@param self ddp.optim.LRScheduler
local function note_initial_rates(self)
  for index, group in ipairs(self.optimizer.param_groups) do
    group.initial_lr = group.initial_lr or group.lr
    self.base_lrs[index] = self.base_lrs[index] or group.initial_lr
  end
end

--- Moves to the next epoch and sets each group's rate.
---@param self ddp.optim.LRScheduler
function LRScheduler._advance(self)
  local groups, check = self.optimizer.param_groups, checks(self.class_name)
  note_initial_rates(self)
  self.last_epoch = self.last_epoch + 1
  local rates = self:get_lr()
  if type(rates) ~= "table" or #rates ~= #groups then
    check:that("what get_lr returns", rates, false, ("a list of %d, a rate for each group"):format(#groups))
  end
  for _, rate in ipairs(rates) do
    check:number("the learning rate", rate, 0, math.huge)
  end
  for index, group in ipairs(groups) do
    group.lr = rates[index]
  end
  self._last_lr = self:_present_rates()
end

--- Starts again from the initial rates.
---@param self ddp.optim.LRScheduler
function LRScheduler._restart(self)
  for _, group in ipairs(self.optimizer.param_groups) do
    group.lr = group.initial_lr or group.lr
  end
  self.last_epoch = -1
  self:_advance()
end

--- Takes the first step, in the constructor.
---@param self ddp.optim.LRScheduler
function LRScheduler._begin(self)
  self._is_initial = true
  self:_advance()
  self._is_initial = nil
end

---@param self ddp.optim.LRScheduler
---@param optimizer any
---@param last_epoch any
function LRScheduler._attach(self, optimizer, last_epoch)
  local check = checks(self.class_name)
  self.optimizer = check:that("optimizer", optimizer, Optimizer.is_optimizer(optimizer), "an optimiser")
  self.last_epoch, self.base_lrs = check:integer("last_epoch", last_epoch, -1, -1), {}
  for index, group in ipairs(optimizer.param_groups) do
    if self.last_epoch >= 0 and not group.initial_lr then
      local message = "%s: to resume at last_epoch, group %d needs initial_lr; load the optimiser's state first"
      errors.raise(message, self.class_name, index)
    end
  end
  note_initial_rates(self)
  self:_begin()
end

--- step(): moves to the next epoch's rates. Call it after the optimiser's step.
---@param extra any
function LRScheduler:step(extra)
  LRScheduler.require_colon(self, "step")
  if extra ~= nil then
    errors.raise("step: that of %s takes no arguments; it counts the epochs itself", self.class_name)
  end
  self:_advance()
end

--- The rate that this scheduler last gave each group.
---@return number[]
function LRScheduler:get_last_lr()
  LRScheduler.require_colon(self, "get_last_lr")
  return options.copy(self._last_lr)
end

--- Whether a field is state: a number, a boolean, a string, or a plain table of them.
---@param self ddp.optim.LRScheduler
---@param name any
---@param value any
---@param enclosing table<table, boolean>
---@return boolean
local function is_state(self, name, value, enclosing)
  if ddp.is_tensor(value) then
    errors.raise("%s: its field %s holds a tensor, which is not saved; keep item() or tolist()", self.class_name, name)
  elseif type(value) ~= "table" or getmetatable(value) or enclosing[value] then
    return options.is_scalar(value)
  elseif value.lr and type(value.params) == "table" then
    return false -- A parameter group, which the optimiser saves.
  end
  enclosing[value] = true
  for key, item in pairs(value) do
    if not options.is_scalar(key) or not is_state(self, name, item, enclosing) then
      return false
    end
  end
  enclosing[value] = nil
  return true
end

--- Its fields that are plain values, and the optimiser's present rates.
---@return table<string, any>
function LRScheduler:state_dict()
  LRScheduler.require_colon(self, "state_dict")
  local saved = { _groups = {} }
  for name, value in pairs(self) do
    if is_state(self, name, value, {}) then
      saved[name] = options.copy(value)
    end
  end
  for index, group in ipairs(self.optimizer.param_groups) do
    saved._groups[index] = {}
    for _, name in ipairs(self.scheduled_options) do
      saved._groups[index][name] = options.copy(group[name])
    end
  end
  return saved
end

--- Raises unless `saved` is the state of such a scheduler.
---@param self ddp.optim.LRScheduler
---@param saved any
---@param group_count integer? that the optimiser will have by then
function LRScheduler.check_state(self, saved, group_count)
  local check = checks("load_state_dict")
  check:that("state_dict", saved, type(saved) == "table", "what a scheduler's state_dict() returns")
  for _, name in ipairs({ "last_epoch", "base_lrs", "_last_lr", unpack(self.required_state) }) do
    if type(saved[name]) ~= type(self[name]) then
      errors.raise("load_state_dict: it lacks %s; was it saved by %s?", name, self.class_name)
    end
  end
  check:integer("last_epoch", saved.last_epoch, -1)
  if #saved.base_lrs > (group_count or #self.optimizer.param_groups) then
    local message = "load_state_dict: it is for %d parameter groups, but the optimiser has %d"
    errors.raise(message, #saved.base_lrs, #self.optimizer.param_groups)
  end
  for _, group in ipairs(check:that("_groups", saved._groups or {}, type(saved._groups or {}) == "table", "a list")) do
    check:number("a group's lr", type(group) == "table" and group.lr, 0, math.huge)
  end
end

--- The options that loading gives each group. Version 1 of checkpoints has only the scheduler's last rates, so those
--- replace no rate that has been set since this scheduler's own.
---@param self ddp.optim.LRScheduler
---@param saved table
---@return table[]
local function saved_groups(self, saved)
  local groups = saved._groups or {}
  for index, group in ipairs(saved._groups and {} or self.optimizer.param_groups) do
    groups[index] = { lr = group.lr == self._last_lr[index] and saved._last_lr[index] or nil }
  end
  return groups
end

--- Copies in the state, and gives the optimiser the rates that it had. If the state does not fit, it raises and changes
--- nothing.
---@param saved table<string, any>
function LRScheduler:load_state_dict(saved)
  LRScheduler.require_colon(self, "load_state_dict")
  self:check_state(saved)
  local groups = saved_groups(self, saved)
  for name, value in pairs(saved) do
    if name ~= "_groups" and name ~= "_schedulers" and is_state(self, name, self[name] or false, {}) then
      self[name] = options.copy(value)
    end
  end
  for index, group in ipairs(self.optimizer.param_groups) do
    for _, name in ipairs(self.scheduled_options) do
      group[name] = options.copy(groups[index] and groups[index][name]) or group[name]
    end
  end
end

return LRScheduler
