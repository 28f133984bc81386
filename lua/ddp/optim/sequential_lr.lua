--- A scheduler that runs others, one after another.
local Scheduler = require("ddp.optim.scheduler")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")

---@class ddp.optim.SequentialLR: ddp.optim.Scheduler
local Sequential = setmetatable({}, Scheduler)
Sequential.__index = Sequential
Sequential.__tostring = Scheduler.__tostring

function Sequential:advance()
  local epoch, turn = self.last_epoch + 1, 1
  while self.milestones[turn] and self.milestones[turn] <= epoch do
    turn = turn + 1
  end
  local current = self.schedulers[turn]
  if epoch == (self.milestones[turn - 1] or 0) then
    current:restart()
  else
    current:advance()
  end
  self.last_epoch, self._last_lr = epoch, current:get_last_lr()
end

--- Its schedulers each changed the rates when they were made, so it replays the schedule from the start.
function Sequential:begin()
  local epoch = self.last_epoch + 1
  self:restart()
  for _ = 1, epoch do
    self:advance()
  end
  -- From now on they are part of this one's state.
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
function Sequential:state_dict()
  local saved = Scheduler.state_dict(self)
  saved._schedulers = {}
  for position, part in ipairs(self.schedulers) do
    saved._schedulers[position] = part:state_dict()
  end
  return saved
end

---@param saved any
---@param group_count integer?
function Sequential:check_state(saved, group_count)
  Scheduler.check_state(self, saved, group_count)
  local parts, count = saved._schedulers, #self.schedulers
  local fits = type(parts) == "table" and #parts == count and #saved.milestones == count - 1
  checks("load_state_dict"):that("_schedulers", parts, fits, ("the states of %d schedulers"):format(count))
  for position, part in ipairs(self.schedulers) do
    part:check_state(parts[position], group_count)
  end
end

---@param saved table<string, any>
function Sequential:load_state_dict(saved)
  Scheduler.load_state_dict(self, saved)
  for position, part in ipairs(self.schedulers) do
    part:load_state_dict(saved._schedulers[position])
  end
end

--- optim.lr_scheduler.SequentialLR(optimizer, schedulers, milestones, last_epoch = -1): each scheduler takes over at
--- its milestone, from the initial rates.
return Scheduler.define({
  name = "SequentialLR",
  arguments = { "schedulers", "milestones" },
  saved = { "milestones" },
  read = function(self, check, given)
    local parts, milestones = given.schedulers, given.milestones or {}
    check:that("schedulers", parts, type(parts) == "table" and #parts > 0, "a list of schedulers")
    local fits = type(milestones) == "table" and #milestones == #parts - 1
    check:that("milestones", milestones, fits, ("a list of %d, one fewer than the schedulers"):format(#parts - 1))
    self.schedulers, self.milestones = {}, {}
    for position, part in ipairs(parts) do
      self.schedulers[position] = check:that("each of schedulers", part, Scheduler.is_scheduler(part), "a scheduler")
      if part.optimizer ~= self.optimizer then
        errors.raise("SequentialLR: scheduler %d belongs to another optimiser", position)
      end
    end
    for position, milestone in ipairs(milestones) do
      self.milestones[position] = check:integer("milestone " .. position, milestone, milestones[position - 1] or 0)
    end
  end,
}, Sequential)
