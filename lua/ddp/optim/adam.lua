--- Adam, and AdamW, which differs in its defaults.
local Optimizer = require("ddp.optim.optimizer")
local operators = require("ddp.internal.operators")

---@param value any
---@return boolean
local function is_beta(value)
  return type(value) == "number" and value >= 0 and value < 1
end

---@param name string
---@param weight_decay number
---@param decouples boolean
---@return ddp.optim.Constructor
local function define(name, weight_decay, decouples)
  return Optimizer.define({
    name = name,
    options = {
      { "lr", 1e-3 },
      { "betas", { 0.9, 0.999 } },
      { "eps", 1e-8 },
      { "weight_decay", weight_decay },
      { "amsgrad", false },
      { "decoupled_weight_decay", decouples },
    },
    slots = { "exp_avg", "exp_avg_sq", "max_exp_avg_sq" },
    check = function(check, group)
      local betas = group.betas
      local is_valid = type(betas) == "table" and #betas == 2 and is_beta(betas[1]) and is_beta(betas[2])
      check:that("betas", betas, is_valid, "two numbers of at least 0 and below 1")
    end,
    update = function(group, state)
      operators._adam_step(
        group.params,
        state,
        group.lr,
        group.weight_decay,
        group.maximize,
        group.betas[1],
        group.betas[2],
        group.eps,
        group.amsgrad,
        group.decoupled_weight_decay
      )
    end,
  })
end

return {
  --- optim.Adam(params, lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 0, amsgrad = false,
  --- decoupled_weight_decay = false, maximize = false, skip_nonfinite = false, foreach?, fused?): steps along a running
  --- mean of the gradients, scaled by that of their squares.
  Adam = define("Adam", 0, false),
  --- optim.AdamW(params, lr = 1e-3, betas = { 0.9, 0.999 }, eps = 1e-8, weight_decay = 1e-2, amsgrad = false,
  --- decoupled_weight_decay = true, maximize = false, skip_nonfinite = false, foreach?, fused?): Adam, with a weight
  --- decay that shrinks the parameters directly.
  AdamW = define("AdamW", 1e-2, true),
}
