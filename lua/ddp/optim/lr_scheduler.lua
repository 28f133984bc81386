--- Schedules for the learning rate.
local Scheduler = require("ddp.optim.scheduler")

local HUGE = math.huge

local schedulers = { SequentialLR = require("ddp.optim.sequential_lr") }

---@param schedule ddp.optim.Schedule
local function define(schedule)
  schedulers[schedule.name] = Scheduler.define(schedule)
end

--- optim.lr_scheduler.StepLR(optimizer, step_size, gamma = 0.1, last_epoch = -1): multiplies the rate by gamma every
--- step_size epochs.
define({
  name = "StepLR",
  arguments = { "step_size", "gamma" },
  read = function(self, check, given)
    self.step_size = check:integer("step_size", given.step_size, 1)
    self.gamma = check:number("gamma", given.gamma, 0, HUGE, 0.1)
  end,
  rate = function(self, rate)
    return self.last_epoch > 0 and self.last_epoch % self.step_size == 0 and rate * self.gamma or rate
  end,
})

--- optim.lr_scheduler.MultiStepLR(optimizer, milestones, gamma = 0.1, last_epoch = -1): multiplies the rate by gamma at
--- each milestone.
define({
  name = "MultiStepLR",
  arguments = { "milestones", "gamma" },
  read = function(self, check, given)
    check:that("milestones", given.milestones, type(given.milestones) == "table", "a list of epochs")
    self.milestones = check:integers("milestones", given.milestones, #given.milestones, 0)
    self.gamma = check:number("gamma", given.gamma, 0, HUGE, 0.1)
  end,
  rate = function(self, rate)
    for _, milestone in ipairs(self.milestones) do
      rate = milestone == self.last_epoch and rate * self.gamma or rate
    end
    return rate
  end,
})

--- optim.lr_scheduler.ExponentialLR(optimizer, gamma, last_epoch = -1): multiplies the rate by gamma every epoch.
define({
  name = "ExponentialLR",
  arguments = { "gamma" },
  read = function(self, check, given)
    self.gamma = check:number("gamma", given.gamma, 0, HUGE)
  end,
  rate = function(self, rate)
    return self.last_epoch > 0 and rate * self.gamma or rate
  end,
})

--- optim.lr_scheduler.LinearLR(optimizer, start_factor = 1 / 3, end_factor = 1, total_iters = 5, last_epoch = -1):
--- scales the rate by a factor that goes from start_factor to end_factor in total_iters epochs.
define({
  name = "LinearLR",
  arguments = { "start_factor", "end_factor", "total_iters" },
  read = function(self, check, given)
    self.start_factor = check:number("start_factor", given.start_factor, 0, 1, 1 / 3)
    check:that("start_factor", self.start_factor, self.start_factor > 0, "above 0")
    self.end_factor = check:number("end_factor", given.end_factor, 0, 1, 1)
    self.total_iters = check:integer("total_iters", given.total_iters, 0, 5)
  end,
  rate = function(self, rate)
    local epoch, total, first = self.last_epoch, self.total_iters, self.start_factor
    if epoch == 0 or epoch > total then
      return epoch == 0 and rate * first or rate
    end
    local function factor(at)
      return first * (total - at) + self.end_factor * at
    end
    return rate * factor(epoch) / factor(epoch - 1)
  end,
})

--- optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max, eta_min = 0, last_epoch = -1): follows half a cosine from the
--- initial rate down to eta_min in T_max epochs, and then back up.
define({
  name = "CosineAnnealingLR",
  arguments = { "T_max", "eta_min" },
  read = function(self, check, given)
    self.T_max = check:integer("T_max", given.T_max, 1)
    self.eta_min = check:number("eta_min", given.eta_min, 0, HUGE, 0)
  end,
  rate = function(self, rate, group)
    local epoch, least = self.last_epoch, self.eta_min
    local function height(at)
      return (1 + math.cos(math.pi * at / self.T_max)) / 2
    end
    if epoch == 0 then
      return rate
    elseif self.is_beginning then
      return least + (self.base_lrs[group] - least) * height(epoch)
    elseif height(epoch - 1) == 0 then
      return rate + (self.base_lrs[group] - least) * height(epoch)
    end
    return least + (rate - least) * height(epoch) / height(epoch - 1)
  end,
})

--- optim.lr_scheduler.LambdaLR(optimizer, lr_lambda, last_epoch = -1): the initial rate times lr_lambda(epoch), where
--- the first epoch is 0. A list gives each group its own function.
define({
  name = "LambdaLR",
  arguments = { "lr_lambda" },
  saved = {},
  read = function(self, check, given)
    local lambdas, count = given.lr_lambda, #self.optimizer.param_groups
    self.check = check
    if type(lambdas) == "table" and not getmetatable(lambdas) then
      check:that("the length of lr_lambda", #lambdas, #lambdas == count, ("%d, one for each group"):format(count))
      self.lr_lambdas = {}
      for index, lambda in ipairs(lambdas) do
        self.lr_lambdas[index] = check:callable("each of lr_lambda", lambda)
      end
    else
      self.lr_lambda = check:callable("lr_lambda", lambdas)
    end
  end,
  rate = function(self, rate, group)
    local lambda = self.lr_lambda or self.lr_lambdas[group]
    if not lambda then
      return rate
    end
    return self.base_lrs[group] * self.check:number("what lr_lambda returns", lambda(self.last_epoch), 0, HUGE)
  end,
})

return schedulers
