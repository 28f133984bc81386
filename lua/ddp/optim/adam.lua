--- Adam, and AdamW, which differs in its defaults.
local Optimizer = require("ddp.optim.optimizer")
local fused = require("ddp.optim.fused")
local operators = require("ddp.internal.operators")

--- optim.Adam(params, lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0, amsgrad = false,
--- decoupled_weight_decay = false, maximize = false, skip_nonfinite = false, foreach?, fused?): steps along a running
--- mean of the gradients, scaled by that of their squares.
local Adam = Optimizer:extend(
  "Adam",
  { lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0, amsgrad = false, decoupled_weight_decay = false },
  { "lr", "betas", "eps", "weight_decay", "amsgrad", "decoupled_weight_decay" }
)

fused(Adam, {
  slots = { "exp_avg", "exp_avg_sq", "max_exp_avg_sq" },
  uses = function(group)
    return true, true, group.amsgrad
  end,
  run = function(group, maximize, parameters, grad, state, steps)
    operators._adam_step(
      parameters,
      grad,
      state,
      steps,
      group.lr,
      group.weight_decay,
      maximize,
      group.betas[1],
      group.betas[2],
      group.eps,
      group.amsgrad,
      group.decoupled_weight_decay
    )
  end,
})

--- optim.AdamW(params, lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 1e-2, amsgrad = false,
--- decoupled_weight_decay = true, maximize = false, skip_nonfinite = false, foreach?, fused?): Adam, with a weight
--- decay that shrinks the parameters directly.
local AdamW = Adam:extend("AdamW", { weight_decay = 1e-2, decoupled_weight_decay = true })

return { Adam = Adam, AdamW = AdamW }
