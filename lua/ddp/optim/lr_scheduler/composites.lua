--- Schedulers that run others, which become part of their state.
local LRScheduler = require("ddp.optim.lr_scheduler.scheduler")
local ReduceLROnPlateau = require("ddp.optim.lr_scheduler.plateau")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local class = require("ddp.optim.class")
local define = require("ddp.optim.lr_scheduler.define")
local errors = require("ddp.internal.errors")

local Composite = LRScheduler:extend("Composite")

---@param self ddp.optim.LRScheduler
---@param parts any
local function read_parts(self, parts)
  local check = checks(self.class_name)
  check:that("schedulers", parts, type(parts) == "table" and #parts > 0, "a list of schedulers")
  self.schedulers = {}
  for position, part in ipairs(parts) do
    self.schedulers[position] = check:that("each of schedulers", part, LRScheduler.is_scheduler(part), "a scheduler")
    self.optimizer = self.optimizer or part.optimizer
    if part.optimizer ~= self.optimizer then
      errors.raise("%s: scheduler %d belongs to another optimiser", self.class_name, position)
    elseif class.is_instance(part, ReduceLROnPlateau) then
      errors.raise("%s: ReduceLROnPlateau needs a metric, so step it by itself", self.class_name)
    end
  end
end

--- Takes the parts from the optimiser's list, so that nothing saves or sends them twice.
---@param self ddp.optim.LRScheduler
local function adopt_parts(self)
  local known = self.optimizer:schedulers()
  for _, part in ipairs(self.schedulers) do
    for position = #known, 1, -1 do
      if known[position] == part then
        table.remove(known, position)
      end
    end
  end
end

---@return table<string, any>
function Composite:state_dict()
  local saved = LRScheduler.state_dict(self)
  saved._schedulers = {}
  for position, part in ipairs(self.schedulers) do
    saved._schedulers[position] = part:state_dict()
  end
  return saved
end

---@param saved any
---@param group_count integer?
function Composite:check_state(saved, group_count)
  LRScheduler.check_state(self, saved, group_count)
  local parts, count = saved._schedulers, #self.schedulers
  local fits = type(parts) == "table" and #parts == count and (not self.milestones or #saved.milestones == count - 1)
  checks("load_state_dict"):that("_schedulers", parts, fits, ("the states of %d schedulers"):format(count))
  for position, part in ipairs(self.schedulers) do
    part:check_state(parts[position], group_count)
  end
end

---@param saved table<string, any>
function Composite:load_state_dict(saved)
  LRScheduler.load_state_dict(self, saved)
  local groups, rates = self.optimizer.param_groups, self:_present_rates()
  for position, part in ipairs(self.schedulers) do
    part:load_state_dict(saved._schedulers[position])
  end
  for index, group in ipairs(groups) do
    group.lr = rates[index]
  end
end

--- optim.lr_scheduler.SequentialLR(optimizer, schedulers, milestones, last_epoch = -1): each scheduler takes over at
--- its milestone, from the initial rates.
local SequentialLR = define({
  name = "SequentialLR",
  parent = Composite,
  arguments = { "schedulers", "milestones" },
  required_state = { "milestones" },
  read = function(self, check, given)
    read_parts(self, given.schedulers)
    local milestones, count = given.milestones or {}, #self.schedulers - 1
    local fits = type(milestones) == "table" and #milestones == count
    check:that("milestones", milestones, fits, ("a list of %d, one fewer than the schedulers"):format(count))
    self.milestones = {}
    for position, milestone in ipairs(milestones) do
      self.milestones[position] = check:integer("milestone " .. position, milestone, milestones[position - 1] or 0)
    end
  end,
})

function SequentialLR:_advance()
  local epoch, turn = self.last_epoch + 1, 1
  while self.milestones[turn] and self.milestones[turn] <= epoch do
    turn = turn + 1
  end
  local current = self.schedulers[turn]
  if epoch == (self.milestones[turn - 1] or 0) then
    current:_restart()
  else
    current:step()
  end
  self.last_epoch, self._last_lr = epoch, current:get_last_lr()
end

--- Its schedulers each changed the rates when they were made, so it replays the schedule from the start.
function SequentialLR:_begin()
  local epoch = self.last_epoch + 1
  self:_restart()
  for _ = 1, epoch do
    self:_advance()
  end
  adopt_parts(self)
end

--- optim.lr_scheduler.ChainedScheduler(schedulers, optimizer?): steps all its schedulers at each step, in order.
local ChainedScheduler = Composite:extend("ChainedScheduler")

---@param ... any
function ChainedScheduler:init(...)
  local parts, optimizer = arguments.parse(self.class_name, { "schedulers", "optimizer" }, ...)
  self.optimizer = optimizer
  read_parts(self, parts)
  self:_attach(self.optimizer)
end

function ChainedScheduler:_begin()
  self.last_epoch, self._last_lr = 0, self:_present_rates()
  adopt_parts(self)
end

function ChainedScheduler:_advance()
  for _, part in ipairs(self.schedulers) do
    part:step()
  end
  self.last_epoch, self._last_lr = self.last_epoch + 1, self:_present_rates()
end

function ChainedScheduler:_restart()
  self.schedulers[1]:_restart()
  for position = 2, #self.schedulers do
    self.schedulers[position].last_epoch = -1
    self.schedulers[position]:_advance()
  end
  self.last_epoch, self._last_lr = 0, self:_present_rates()
end

return { SequentialLR = SequentialLR, ChainedScheduler = ChainedScheduler }
