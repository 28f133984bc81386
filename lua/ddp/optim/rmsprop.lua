local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local fused = require("ddp.optim.fused")
local operators = require("ddp.internal.operators")

--- optim.RMSprop(params, lr = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0, centered = false,
--- maximize = false, skip_nonfinite = false, foreach?, fused?): divides each gradient by the root of a running mean of
--- its square.
local RMSprop = Optimizer:extend(
  "RMSprop",
  { lr = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0, centered = false },
  { "lr", "alpha", "eps", "weight_decay", "momentum", "centered" }
)

---@param group ddp.optim.Group
function RMSprop:check_options(group)
  checks(self.class_name):number("alpha", group.alpha, 0, 1)
end

fused(RMSprop, {
  slots = { "momentum_buffer", "square_avg", "grad_avg" },
  uses = function(group)
    return group.momentum ~= 0, true, group.centered
  end,
  run = function(group, maximize, parameters, grad, state, steps)
    local lr, decay, alpha, eps = group.lr, group.weight_decay, group.alpha, group.eps
    operators._rmsprop_step(
      parameters,
      grad,
      state,
      steps,
      lr,
      decay,
      maximize,
      alpha,
      eps,
      group.momentum,
      group.centered
    )
  end,
})

return RMSprop
