--- PyTorch's other adaptive optimisers, written with ordinary operators.
local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")

--- Makes a class whose state is a step count and these tensors, which start as zeros.
---@param name string
---@param declared [string, any][] the options and their defaults, in order
---@param slots string[]
---@return any
local function elementwise(name, declared, slots)
  local defaults, order = {}, {}
  for position, option in ipairs(declared) do
    order[position], defaults[option[1]] = option[1], option[2]
  end
  local made = Optimizer:extend(name, defaults, order)
  made.is_elementwise = true
  function made.init_state(_, parameter)
    local state = { step = 0 }
    for _, slot in ipairs(slots) do
      state[slot] = ddp.zeros_like(parameter)
    end
    return state
  end
  return made
end

--- Counts the step and applies weight decay. Returns the gradient, with the decay's if that is not decoupled.
---@param parameter ddp.Tensor
---@param grad ddp.Tensor
---@param state ddp.optim.State
---@param group ddp.optim.Group
---@return ddp.Tensor
local function begin_step(parameter, grad, state, group)
  state.step = state.step + 1
  if group.weight_decay ~= 0 and group.decoupled_weight_decay then
    parameter:mul_(1 - group.lr * group.weight_decay)
  elseif group.weight_decay ~= 0 then
    return grad:add(parameter, group.weight_decay)
  end
  return grad
end

local BETAS, EPS, WEIGHT_DECAY = { "betas", { 0.9, 0.999 } }, { "eps", 1e-8 }, { "weight_decay", 0 }
local DECOUPLED = { "decoupled_weight_decay", false }

--- optim.Adagrad(params, lr = 1e-2, lr_decay = 0, weight_decay = 0, initial_accumulator_value = 0, eps = 1e-10,
--- maximize = false, skip_nonfinite = false, foreach?, fused?): divides each gradient by the root of the sum of its
--- squares so far.
local Adagrad = elementwise(
  "Adagrad",
  { { "lr", 1e-2 }, { "lr_decay", 0 }, WEIGHT_DECAY, { "initial_accumulator_value", 0 }, { "eps", 1e-10 } },
  {}
)

function Adagrad:check_options(group)
  checks(self.class_name):number("lr_decay", group.lr_decay, 0, math.huge)
  checks(self.class_name):number("initial_accumulator_value", group.initial_accumulator_value, 0, math.huge)
end

function Adagrad.init_state(_, parameter, group)
  return { step = 0, sum = ddp.full_like(parameter, group.initial_accumulator_value) }
end

function Adagrad.update(_, parameter, grad, state, group)
  grad = begin_step(parameter, grad, state, group)
  local root = state.sum:add_(grad:square()):sqrt():add_(group.eps)
  parameter:add_(grad / root, -group.lr / (1 + (state.step - 1) * group.lr_decay))
end

--- optim.Adadelta(params, lr = 1, rho = 0.9, eps = 1e-6, weight_decay = 0, maximize = false, skip_nonfinite = false,
--- foreach?, fused?): scales each gradient by the size of recent steps over that of recent gradients.
local Adadelta = elementwise(
  "Adadelta",
  { { "lr", 1 }, { "rho", 0.9 }, { "eps", 1e-6 }, WEIGHT_DECAY },
  { "square_avg", "acc_delta" }
)

function Adadelta:check_options(group)
  checks(self.class_name):number("rho", group.rho, 0, 1)
end

function Adadelta.update(_, parameter, grad, state, group)
  grad = begin_step(parameter, grad, state, group)
  state.square_avg:lerp_(grad:square(), 1 - group.rho)
  local delta = (state.acc_delta + group.eps):div_(state.square_avg + group.eps):sqrt():mul_(grad)
  state.acc_delta:lerp_(delta:square(), 1 - group.rho)
  parameter:add_(delta, -group.lr)
end

--- optim.Adamax(params, lr = 2e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0, maximize = false,
--- skip_nonfinite = false, foreach?, fused?): Adam, scaled by a decaying maximum of the gradients' magnitudes.
local Adamax = elementwise("Adamax", { { "lr", 2e-3 }, BETAS, EPS, WEIGHT_DECAY }, { "exp_avg", "exp_inf" })

function Adamax.update(_, parameter, grad, state, group)
  grad = begin_step(parameter, grad, state, group)
  state.exp_avg:lerp_(grad, 1 - group.betas[1])
  state.exp_inf:copy_(state.exp_inf:mul_(group.betas[2]):maximum(grad:abs():add_(group.eps)))
  parameter:add_(state.exp_avg / state.exp_inf, -group.lr / (1 - group.betas[1] ^ state.step))
end

---@param grad ddp.Tensor
---@param state ddp.optim.State
---@param group ddp.optim.Group
local function add_to_moments(grad, state, group)
  state.exp_avg:lerp_(grad, 1 - group.betas[1])
  state.exp_avg_sq:lerp_(grad:square(), 1 - group.betas[2])
end

--- optim.NAdam(params, lr = 2e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0, momentum_decay = 4e-3,
--- decoupled_weight_decay = false, maximize = false, skip_nonfinite = false, foreach?, fused?): Adam with Nesterov's
--- momentum.
local NAdam = elementwise(
  "NAdam",
  { { "lr", 2e-3 }, BETAS, EPS, WEIGHT_DECAY, { "momentum_decay", 4e-3 }, DECOUPLED },
  { "exp_avg", "exp_avg_sq" }
)

function NAdam:check_options(group)
  checks(self.class_name):number("momentum_decay", group.momentum_decay, 0, math.huge)
end

function NAdam.update(_, parameter, grad, state, group)
  grad = begin_step(parameter, grad, state, group)
  add_to_moments(grad, state, group)
  local function momentum_at(step)
    return group.betas[1] * (1 - 0.96 ^ (step * group.momentum_decay) / 2)
  end
  local now, coming = momentum_at(state.step), momentum_at(state.step + 1)
  state.mu_product = (state.mu_product or 1) * now
  local direction = grad * ((1 - now) / (1 - state.mu_product))
  direction:add_(state.exp_avg, coming / (1 - state.mu_product * coming))
  local root = (state.exp_avg_sq / (1 - group.betas[2] ^ state.step)):sqrt():add_(group.eps)
  parameter:add_(direction:div_(root), -group.lr)
end

--- optim.RAdam(params, lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0, decoupled_weight_decay = false,
--- maximize = false, skip_nonfinite = false, foreach?, fused?): Adam, which trusts its mean squares only as far as
--- enough steps have gone into them.
local RAdam = elementwise("RAdam", { { "lr", 1e-3 }, BETAS, EPS, WEIGHT_DECAY, DECOUPLED }, { "exp_avg", "exp_avg_sq" })

function RAdam.update(_, parameter, grad, state, group)
  grad = begin_step(parameter, grad, state, group)
  add_to_moments(grad, state, group)
  local rate, faded = group.lr / (1 - group.betas[1] ^ state.step), group.betas[2] ^ state.step
  -- The number of steps that the mean square spans: in the end, and so far.
  local longest = 2 / (1 - group.betas[2]) - 1
  local span = longest - 2 * state.step * faded / (1 - faded)
  if span <= 5 then
    parameter:add_(state.exp_avg, -rate)
    return
  end
  local trust = (span - 4) * (span - 2) * longest / ((longest - 4) * (longest - 2) * span)
  parameter:add_(state.exp_avg / state.exp_avg_sq:sqrt():add_(group.eps), -rate * math.sqrt(trust * (1 - faded)))
end

return { Adadelta = Adadelta, Adagrad = Adagrad, Adamax = Adamax, NAdam = NAdam, RAdam = RAdam }
