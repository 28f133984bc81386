--- Makes the class of one of the library's schedules from its arguments and its formula.
local LRScheduler = require("ddp.optim.lr_scheduler.scheduler")
local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")

---@class ddp.optim.Schedule
---@field name string
---@field arguments string[] between `optimizer` and `last_epoch`
---@field read fun(self: ddp.optim.LRScheduler, check: ddp.Checks, given: table<string, any>) keeps the settings
---@field required_state string[]? the fields that tell its state dict from another's, if not all the arguments
--- One group's rate. Most formulas change the present one, so that schedulers and the user's own changes combine.
---@field rate? fun(self: ddp.optim.LRScheduler, rate: number, group: integer): number
---@field parent ddp.optim.LRScheduler?

---@param schedule ddp.optim.Schedule
---@return any
return function(schedule)
  local made, names =
    (schedule.parent or LRScheduler):extend(schedule.name), { "optimizer", unpack(schedule.arguments) }
  names[#names + 1] = "last_epoch"
  made.required_state = schedule.required_state or schedule.arguments

  function made:init(...)
    local check, given = checks(self.class_name), keywords(self.class_name, names, ...)
    self.optimizer = check:that("optimizer", given.optimizer, Optimizer.is_optimizer(given.optimizer), "an optimiser")
    schedule.read(self, check, given)
    self:_attach(given.optimizer, given.last_epoch)
  end

  function made:get_lr()
    local rates = self:_present_rates()
    for index = 1, schedule.rate and #rates or 0 do
      rates[index] = schedule.rate(self, rates[index], index)
    end
    return rates
  end

  return made
end
