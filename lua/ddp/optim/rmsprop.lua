local Optimizer = require("ddp.optim.optimizer")
local operators = require("ddp.internal.operators")

--- optim.RMSprop(params, lr = 1e-2, alpha = 0.99, eps = 1e-8, weight_decay = 0, momentum = 0, centered = false,
--- maximize = false, skip_nonfinite = false, foreach?, fused?): divides each gradient by the root of a running mean of
--- its square.
return Optimizer.define({
  name = "RMSprop",
  options = {
    { "lr", 1e-2 },
    { "alpha", 0.99 },
    { "eps", 1e-8 },
    { "weight_decay", 0 },
    { "momentum", 0 },
    { "centered", false },
  },
  slots = { "momentum_buffer", "square_avg", "grad_avg" },
  check = function(check, group)
    check:number("alpha", group.alpha, 0, 1)
  end,
  update = function(group, state)
    operators._rmsprop_step(
      group.params,
      state,
      group.lr,
      group.weight_decay,
      group.maximize,
      group.alpha,
      group.eps,
      group.momentum,
      group.centered
    )
  end,
})
