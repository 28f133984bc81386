--- Schedules that are one formula of the epoch.
local checks = require("ddp.internal.checks")
local define = require("ddp.optim.lr_scheduler.define")
local per_group = require("ddp.optim.lr_scheduler.per_group")

local HUGE = math.huge

local schedulers = {}

--- optim.lr_scheduler.StepLR(optimizer, step_size, gamma = 0.1, last_epoch = -1): multiplies the rate by gamma every
--- step_size epochs.
schedulers.StepLR = define({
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
schedulers.MultiStepLR = define({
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
schedulers.ExponentialLR = define({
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
schedulers.LinearLR = define({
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
schedulers.CosineAnnealingLR = define({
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
    elseif self._is_initial then
      return least + (self.base_lrs[group] - least) * height(epoch)
    elseif height(epoch - 1) == 0 then
      return rate + (self.base_lrs[group] - least) * height(epoch)
    end
    return least + (rate - least) * height(epoch) / height(epoch - 1)
  end,
})

--- optim.lr_scheduler.ConstantLR(optimizer, factor = 1 / 3, total_iters = 5, last_epoch = -1): scales the rate by
--- factor for the first total_iters epochs.
schedulers.ConstantLR = define({
  name = "ConstantLR",
  arguments = { "factor", "total_iters" },
  read = function(self, check, given)
    self.factor = check:number("factor", given.factor, 0, 1, 1 / 3)
    self.total_iters = check:integer("total_iters", given.total_iters, 0, 5)
  end,
  rate = function(self, rate, group)
    if self.last_epoch == 0 then
      return self.total_iters > 0 and rate * self.factor or rate
    elseif self.last_epoch == self.total_iters then
      return self.factor > 0 and rate / self.factor or self.base_lrs[group]
    end
    return rate
  end,
})

--- optim.lr_scheduler.PolynomialLR(optimizer, total_iters = 5, power = 1, last_epoch = -1): scales the rate by
--- (1 - epoch / total_iters) ^ power, which reaches 0.
schedulers.PolynomialLR = define({
  name = "PolynomialLR",
  arguments = { "total_iters", "power" },
  read = function(self, check, given)
    self.total_iters = check:integer("total_iters", given.total_iters, 0, 5)
    self.power = check:number("power", given.power, 0, HUGE, 1)
  end,
  rate = function(self, rate)
    local left = self.total_iters - self.last_epoch
    return self.last_epoch > 0 and left >= 0 and rate * (left / (left + 1)) ^ self.power or rate
  end,
})

---@param self ddp.optim.LRScheduler
---@param check ddp.Checks
---@param given table
local function read_lambda(self, check, given)
  self.lr_lambda = per_group.functions(self, check, "lr_lambda", given.lr_lambda)
end

---@param self ddp.optim.LRScheduler
---@param group integer
---@return number? # nil for a group that has no function
local function lambda_factor(self, group)
  local lambda = per_group.find(self.lr_lambda, group)
  return lambda and checks(self.class_name):number("what lr_lambda returns", lambda(self.last_epoch), 0, HUGE)
end

--- optim.lr_scheduler.LambdaLR(optimizer, lr_lambda, last_epoch = -1): the initial rate times lr_lambda(epoch), where
--- the first epoch is 0. A list gives each group its own function.
schedulers.LambdaLR = define({
  name = "LambdaLR",
  arguments = { "lr_lambda" },
  required_state = {},
  read = read_lambda,
  rate = function(self, rate, group)
    local factor = lambda_factor(self, group)
    return factor and self.base_lrs[group] * factor or rate
  end,
})

--- optim.lr_scheduler.MultiplicativeLR(optimizer, lr_lambda, last_epoch = -1): multiplies the rate by lr_lambda(epoch)
--- at each step. A list gives each group its own function.
schedulers.MultiplicativeLR = define({
  name = "MultiplicativeLR",
  arguments = { "lr_lambda" },
  required_state = {},
  read = read_lambda,
  rate = function(self, rate, group)
    return rate * (self.last_epoch > 0 and lambda_factor(self, group) or 1)
  end,
})

return schedulers
