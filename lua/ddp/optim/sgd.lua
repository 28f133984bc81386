local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local fused = require("ddp.optim.fused")
local operators = require("ddp.internal.operators")

--- optim.SGD(params, lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false, maximize = false,
--- skip_nonfinite = false, foreach?, fused?): gradient descent, with momentum if asked.
local SGD = Optimizer:extend(
  "SGD",
  { lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false },
  { "lr", "momentum", "dampening", "weight_decay", "nesterov" }
)

---@param group ddp.optim.Group
function SGD:check_options(group)
  local is_valid = not group.nesterov or (group.momentum > 0 and group.dampening == 0)
  checks(self.class_name):that("nesterov", true, is_valid, "false unless momentum > 0 and dampening is 0")
end

fused(SGD, {
  slots = { "momentum_buffer" },
  uses = function(group)
    return group.momentum ~= 0
  end,
  run = function(group, maximize, parameters, grad, state, steps)
    local lr, decay = group.lr, group.weight_decay
    operators._sgd_step(
      parameters,
      grad,
      state,
      steps,
      lr,
      decay,
      maximize,
      group.momentum,
      group.dampening,
      group.nesterov
    )
  end,
})

return SGD
