local Optimizer = require("ddp.optim.optimizer")
local operators = require("ddp.internal.operators")

--- optim.SGD(params, lr = 1e-3, momentum = 0, dampening = 0, weight_decay = 0, nesterov = false, maximize = false,
--- skip_nonfinite = false, foreach?, fused?): gradient descent, with momentum if asked.
return Optimizer.define({
  name = "SGD",
  options = {
    { "lr", 1e-3 },
    { "momentum", 0 },
    { "dampening", 0 },
    { "weight_decay", 0 },
    { "nesterov", false },
  },
  slots = { "momentum_buffer" },
  check = function(check, group)
    local can_look_ahead = group.momentum > 0 and group.dampening == 0
    check:that("nesterov", true, can_look_ahead or not group.nesterov, "false unless momentum > 0 and dampening is 0")
  end,
  update = function(group, state)
    operators._sgd_step(
      group.params,
      state,
      group.lr,
      group.weight_decay,
      group.maximize,
      group.momentum,
      group.dampening,
      group.nesterov
    )
  end,
})
