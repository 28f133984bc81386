local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")

--- optim.Adafactor(params, lr = 1e-2, beta2_decay = -0.8, eps = { 2 ^ -23, 1e-3 }, d = 1, weight_decay = 0,
--- maximize = false, skip_nonfinite = false, foreach?, fused?): keeps a matrix's mean squares by row and by column
--- only, and takes steps in proportion to the parameter's size.
local Adafactor = Optimizer:extend(
  "Adafactor",
  { lr = 1e-2, beta2_decay = -0.8, eps = { 2 ^ -23, 1e-3 }, d = 1, weight_decay = 0 },
  { "lr", "beta2_decay", "eps", "d", "weight_decay" }
)

function Adafactor:check_options(group)
  local check, eps = checks(self.class_name), group.eps
  check:number("beta2_decay", group.beta2_decay, -math.huge, 0)
  check:that("eps", eps, #eps == 2 and eps[1] >= 0 and eps[2] >= 0, "two numbers of at least 0")
  check:number("d", group.d, 1, math.huge)
end

function Adafactor.init_state(_, parameter)
  if parameter.ndim < 2 then
    return { step = 0, variance = ddp.zeros_like(parameter) }
  end
  return { step = 0, row_var = parameter:sum(-1, true):zero_(), col_var = parameter:sum(-2, true):zero_() }
end

---@param x ddp.Tensor
---@return ddp.Tensor
local function root_mean_square(x)
  return x:norm() / math.sqrt(x:numel())
end

function Adafactor.update(_, parameter, grad, state, group)
  state.step = state.step + 1
  local squares, weight, least = grad:square(), state.step ^ group.beta2_decay, group.eps[1]
  local variance = state.variance and state.variance:lerp_(squares, weight)
  if not variance then
    local rows = state.row_var:lerp_(squares:mean(-1, true), weight)
    variance = rows / rows:mean(-2, true):clamp_min(least) * state.col_var:lerp_(squares:mean(-2, true), weight)
  end
  local direction = grad * variance:clamp_min(least * least):rsqrt()
  local size = root_mean_square(parameter):clamp_min(group.eps[2])
    / (root_mean_square(direction) / group.d):clamp_min(1)
  parameter:mul_(1 - group.lr * group.weight_decay):add_(direction:mul_(size), -math.min(group.lr, state.step ^ -0.5))
end

return Adafactor
