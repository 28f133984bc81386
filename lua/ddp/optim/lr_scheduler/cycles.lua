--- Schedules whose rate rises as well as falls. They replace the present rate.
local LRScheduler = require("ddp.optim.lr_scheduler.scheduler")
local checks = require("ddp.internal.checks")
local define = require("ddp.optim.lr_scheduler.define")
local errors = require("ddp.internal.errors")
local per_group = require("ddp.optim.lr_scheduler.per_group")

local HUGE = math.huge

---@param first number
---@param last number
---@param progress number from 0 to 1
---@return number
local function between(first, last, progress)
  return first + (last - first) * progress
end

---@param progress number
---@return number
local function along_cosine(progress)
  return (1 - math.cos(math.pi * progress)) / 2
end

--- optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0, T_mult = 1, eta_min = 0, last_epoch = -1): follows
--- half a cosine down to eta_min in T_0 epochs, and starts again, each time for T_mult times as long. `step(epoch)` may
--- be given a fraction, such as 2.5.
local WarmRestarts = define({
  name = "CosineAnnealingWarmRestarts",
  arguments = { "T_0", "T_mult", "eta_min" },
  read = function(self, check, given)
    self.T_0 = check:integer("T_0", given.T_0, 1)
    self.T_mult = check:integer("T_mult", given.T_mult, 1, 1)
    self.eta_min = check:number("eta_min", given.eta_min, 0, HUGE, 0)
    self.fraction = 0
  end,
  rate = function(self, _, group)
    local elapsed, period = self.last_epoch + self.fraction, self.T_0
    while self.T_mult > 1 and elapsed >= period do
      elapsed, period = elapsed - period, period * self.T_mult
    end
    self.T_cur, self.T_i = elapsed % period, period
    return between(self.base_lrs[group], self.eta_min, along_cosine(self.T_cur / period))
  end,
})

--- Moves to the next epoch, or to the given one.
---@param epoch number?
function WarmRestarts:step(epoch)
  LRScheduler.require_colon(self, "step")
  if epoch ~= nil then
    self.last_epoch, self.fraction = math.floor(checks("step"):number("epoch", epoch, 0, 2 ^ 53)) - 1, epoch % 1
  end
  self:_advance()
end

---@param self ddp.optim.LRScheduler
---@param check ddp.Checks
---@param given table
---@param least number
---@param most number
local function read_momentum(self, check, given, least, most)
  local defaults = self.optimizer.defaults
  self.cycle_momentum = check:boolean("cycle_momentum", given.cycle_momentum, true)
  self.base_momentum = per_group.numbers(self, check, "base_momentum", given.base_momentum, least)
  self.max_momentum = per_group.numbers(self, check, "max_momentum", given.max_momentum, most)
  if self.cycle_momentum and not (defaults.betas or defaults.momentum) then
    local message = "%s: %s has no option momentum or betas; pass cycle_momentum = false"
    errors.raise(message, self.class_name, self.optimizer.class_name)
  elseif self.cycle_momentum then
    self.scheduled_options = { "lr", "initial_lr", defaults.betas and "betas" or "momentum" }
  end
end

--- The momentum falls as the rate rises.
---@param self ddp.optim.LRScheduler
---@param index integer
---@param height number from 0 to 1
local function set_momentum(self, index, height)
  if not self.cycle_momentum then
    return
  end
  local group = self.optimizer.param_groups[index]
  local most, least = per_group.get(self, "max_momentum", index), per_group.get(self, "base_momentum", index)
  if self.optimizer.defaults.betas then
    group.betas = { between(most, least, height), unpack(group.betas, 2) }
  else
    group.momentum = between(most, least, height)
  end
end

--- A new cycle's first rates are the initial ones, for schedulers that are made after it.
---@param self ddp.optim.LRScheduler
local function begin_cycle(self)
  local is_new = self.last_epoch == -1
  LRScheduler._begin(self)
  for index, group in ipairs(is_new and self.optimizer.param_groups or {}) do
    group.initial_lr, self.base_lrs[index] = group.lr, group.lr
  end
end

---@param check ddp.Checks
---@param name string
---@param value any
---@param default number
---@return number
local function positive(check, name, value, default)
  value = check:number(name, value, 0, HUGE, default)
  return (check:that(name, value, value > 0, "above 0"))
end

--- optim.lr_scheduler.OneCycleLR(optimizer, max_lr, total_steps?, epochs?, steps_per_epoch?, pct_start = 0.3,
--- anneal_strategy = "cos", cycle_momentum = true, base_momentum = 0.85, max_momentum = 0.95, div_factor = 25,
--- final_div_factor = 1e4, three_phase = false, last_epoch = -1): rises from max_lr / div_factor to max_lr, and falls
--- to its first rate over final_div_factor. Step it after every batch.
local OneCycleLR = define({
  name = "OneCycleLR",
  -- stylua: ignore
  arguments = {
    "max_lr", "total_steps", "epochs", "steps_per_epoch", "pct_start", "anneal_strategy", "cycle_momentum",
    "base_momentum", "max_momentum", "div_factor", "final_div_factor", "three_phase",
  },
  required_state = { "total_steps", "pct_start" },
  read = function(self, check, given)
    self.max_lr = per_group.numbers(self, check, "max_lr", given.max_lr)
    if given.total_steps == nil and (given.epochs == nil or given.steps_per_epoch == nil) then
      errors.raise("%s: give total_steps, or both epochs and steps_per_epoch", self.class_name)
    end
    self.total_steps = given.total_steps ~= nil and check:integer("total_steps", given.total_steps, 1)
      or check:integer("epochs", given.epochs, 1) * check:integer("steps_per_epoch", given.steps_per_epoch, 1)
    self.three_phase = check:boolean("three_phase", given.three_phase, false)
    self.pct_start = check:number("pct_start", given.pct_start, 0, 1, 0.3)
    self.anneal_strategy = check:choice("anneal_strategy", given.anneal_strategy, { "cos", "linear" }, "cos")
    self.div_factor = positive(check, "div_factor", given.div_factor, 25)
    self.final_div_factor = positive(check, "final_div_factor", given.final_div_factor, 1e4)
    read_momentum(self, check, given, 0.85, 0.95)
  end,
  rate = function(self, _, group)
    if self.last_epoch > self.total_steps then
      errors.raise("%s: this is step %d, but total_steps is %d", self.class_name, self.last_epoch, self.total_steps)
    end
    local most, peak = per_group.get(self, "max_lr", group), self.pct_start * self.total_steps - 1
    local first, step = most / self.div_factor, math.min(self.last_epoch, self.total_steps - 1)
    local points = { { step = 0, lr = first, height = 0 }, { step = peak, lr = most, height = 1 } }
    points[3] = self.three_phase and { step = 2 * peak, lr = first, height = 0 } or nil
    points[#points + 1] = { step = self.total_steps - 1, lr = first / self.final_div_factor, height = 0 }
    local next_point = 2
    while step > points[next_point].step do
      next_point = next_point + 1
    end
    local from, to = points[next_point - 1], points[next_point]
    local progress = to.step > from.step and (step - from.step) / (to.step - from.step) or 1
    progress = self.anneal_strategy == "cos" and along_cosine(progress) or progress
    set_momentum(self, group, between(from.height, to.height, progress))
    return between(from.lr, to.lr, progress)
  end,
})
OneCycleLR._begin = begin_cycle

--- optim.lr_scheduler.CyclicLR(optimizer, base_lr, max_lr, step_size_up = 2000, step_size_down?, mode = "triangular",
--- gamma = 1, scale_fn?, scale_mode = "cycle", cycle_momentum = true, base_momentum = 0.8, max_momentum = 0.9,
--- last_epoch = -1): goes from base_lr to max_lr and back in straight lines. "triangular2" halves the height with each
--- cycle, and "exp_range" scales it by gamma ^ steps. Step it after every batch.
local CyclicLR = define({
  name = "CyclicLR",
  -- stylua: ignore
  arguments = {
    "base_lr", "max_lr", "step_size_up", "step_size_down", "mode", "gamma", "scale_fn", "scale_mode",
    "cycle_momentum", "base_momentum", "max_momentum",
  },
  required_state = { "step_size_up", "step_size_down" },
  read = function(self, check, given)
    self.base_lr = per_group.numbers(self, check, "base_lr", given.base_lr)
    self.max_lr = per_group.numbers(self, check, "max_lr", given.max_lr)
    self.step_size_up = positive(check, "step_size_up", given.step_size_up, 2000)
    self.step_size_down = check:number("step_size_down", given.step_size_down, 0, HUGE, self.step_size_up)
    self.mode = check:choice("mode", given.mode, { "triangular", "triangular2", "exp_range" }, "triangular")
    self.gamma = check:number("gamma", given.gamma, 0, HUGE, 1)
    self.scale_fn = given.scale_fn ~= nil and check:callable("scale_fn", given.scale_fn) or nil
    self.scale_mode = check:choice("scale_mode", given.scale_mode, { "cycle", "iterations" }, "cycle")
    read_momentum(self, check, given, 0.8, 0.9)
  end,
  rate = function(self, _, group)
    local step, up, length = self.last_epoch, self.step_size_up, self.step_size_up + self.step_size_down
    local cycle, within = 1 + math.floor(step / length), step % length
    local scale = self.mode == "triangular2" and 2 ^ (1 - cycle) or self.mode == "exp_range" and self.gamma ^ step or 1
    if self.scale_fn then
      scale = self.scale_fn(self.scale_mode == "cycle" and cycle or step)
      checks(self.class_name):number("what scale_fn returns", scale, 0, HUGE)
    end
    local height = scale * (within <= up and within / up or (length - within) / self.step_size_down)
    set_momentum(self, group, height)
    return between(per_group.get(self, "base_lr", group), per_group.get(self, "max_lr", group), height)
  end,
})
CyclicLR._begin = begin_cycle

return { CosineAnnealingWarmRestarts = WarmRestarts, OneCycleLR = OneCycleLR, CyclicLR = CyclicLR }
