local Optimizer = require("ddp.optim.optimizer")
local ddp = require("ddp")

--- optim.Lion(params, lr = 1e-4, betas = { 0.9, 0.99 }, weight_decay = 0, maximize = false, skip_nonfinite = false,
--- foreach?, fused?): moves each element by lr, against the sign of a running mean of its gradient.
local Lion = Optimizer:extend(
  "Lion",
  { lr = 1e-4, betas = { 0.9, 0.99 }, weight_decay = 0 },
  { "lr", "betas", "weight_decay" }
)
Lion.is_elementwise = true

function Lion.init_state(_, parameter)
  return { exp_avg = ddp.zeros_like(parameter) }
end

function Lion.update(_, parameter, grad, state, group)
  local direction = state.exp_avg:lerp(grad, 1 - group.betas[1]):sign()
  parameter:mul_(1 - group.lr * group.weight_decay):add_(direction, -group.lr)
  state.exp_avg:lerp_(grad, 1 - group.betas[2])
end

return Lion
