local LRScheduler = require("ddp.optim.lr_scheduler.scheduler")
local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local keywords = require("ddp.internal.keywords")
local per_group = require("ddp.optim.lr_scheduler.per_group")

--- optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode = "min", factor = 0.1, patience = 10, threshold = 1e-4,
--- threshold_mode = "rel", cooldown = 0, min_lr = 0, eps = 1e-8): multiplies the rate by factor once the metric has not
--- improved for more than patience steps. `step(metrics)` takes the metric, which must be the same on all ranks.
local ReduceLROnPlateau = LRScheduler:extend("ReduceLROnPlateau")
ReduceLROnPlateau.required_state = { "best", "num_bad_epochs", "cooldown_counter" }

local ARGUMENTS =
  { "optimizer", "mode", "factor", "patience", "threshold", "threshold_mode", "cooldown", "min_lr", "eps" }

---@param ... any
function ReduceLROnPlateau:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, ARGUMENTS, ...)
  self.mode = check:choice("mode", given.mode, { "min", "max" }, "min")
  self.factor = check:number("factor", given.factor, 0, 1, 0.1)
  check:that("factor", self.factor, self.factor < 1, "below 1")
  self.patience = check:integer("patience", given.patience, 0, 10)
  self.threshold = check:number("threshold", given.threshold, 0, math.huge, 1e-4)
  self.threshold_mode = check:choice("threshold_mode", given.threshold_mode, { "rel", "abs" }, "rel")
  self.cooldown = check:integer("cooldown", given.cooldown, 0, 0)
  self.eps = check:number("eps", given.eps, 0, math.huge, 1e-8)
  self.best, self.num_bad_epochs, self.cooldown_counter = self.mode == "min" and math.huge or -math.huge, 0, 0
  self:_attach(given.optimizer)
  self.min_lr = per_group.numbers(self, check, "min_lr", given.min_lr, 0)
end

---@param metric number
---@return boolean
function ReduceLROnPlateau:is_better(metric)
  local margin = self.mode == "min" and -self.threshold or self.threshold
  local goal = self.threshold_mode == "rel" and self.best * (1 + margin) or self.best + margin
  return self.mode == "min" and metric < goal or self.mode == "max" and metric > goal
end

---@return number[]
function ReduceLROnPlateau:get_lr()
  local rates = self:_present_rates()
  for index = 1, self.num_bad_epochs > self.patience and #rates or 0 do
    local lower = math.max(rates[index] * self.factor, per_group.get(self, "min_lr", index))
    rates[index] = rates[index] - lower > self.eps and lower or rates[index]
  end
  return rates
end

--- Takes in this epoch's metric. Every rank calls it.
---@param metrics number|ddp.Tensor
function ReduceLROnPlateau:step(metrics)
  LRScheduler.require_colon(self, "step")
  local metric = ddp.is_tensor(metrics) and metrics:numel() == 1 and metrics:item() or metrics
  checks("step"):that("metrics", metric, type(metric) == "number", "a number, or a tensor of one element")
  ---@cast metric number
  if Optimizer.compare_metric then
    Optimizer.compare_metric(self.optimizer, metric, "metric")
  end
  if self:is_better(metric) then
    self.best, self.num_bad_epochs = metric, 0
  else
    self.num_bad_epochs = self.num_bad_epochs + 1
  end
  if self.cooldown_counter > 0 then
    self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
  end
  self:_advance()
  if self.num_bad_epochs > self.patience then
    self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
  end
end

return ReduceLROnPlateau
