local Optimizer = require("ddp.optim.optimizer")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")

--- optim.Muon(params, lr = 1e-3, weight_decay = 0.1, momentum = 0.95, nesterov = true, ns_coefficients = { 3.4445,
--- -4.775, 2.0315 }, eps = 1e-7, ns_steps = 5, adjust_lr_fn = "original", maximize = false, skip_nonfinite = false,
--- foreach?, fused?): steps each matrix along its momentum, with all singular values brought near 1. Give the other
--- parameters to AdamW.
local Muon = Optimizer:extend("Muon", {
  lr = 1e-3,
  weight_decay = 0.1,
  momentum = 0.95,
  nesterov = true,
  ns_coefficients = { 3.4445, -4.775, 2.0315 },
  eps = 1e-7,
  ns_steps = 5,
  adjust_lr_fn = "original",
}, { "lr", "weight_decay", "momentum", "nesterov", "ns_coefficients", "eps", "ns_steps", "adjust_lr_fn" })

function Muon:check_options(group)
  local check = checks(self.class_name)
  check:that("ns_coefficients", group.ns_coefficients, #group.ns_coefficients == 3, "three numbers")
  check:that("ns_steps", group.ns_steps, check:integer("ns_steps", group.ns_steps, 0) < 100, "below 100")
  check:choice("adjust_lr_fn", group.adjust_lr_fn, { "original", "match_rms_adamw" })
  for position, parameter in ipairs(group.params) do
    if parameter.ndim ~= 2 then
      local message = "%s: it takes only matrices, but parameter %d has shape {%s}; give that to AdamW"
      errors.raise(message, self.class_name, position, table.concat(parameter.shape, ", "))
    end
  end
end

function Muon.init_state(_, parameter)
  return { momentum_buffer = ddp.zeros_like(parameter) }
end

--- The Newton-Schulz iteration, on the side whose Gram matrix is the smaller.
---@param matrix ddp.Tensor
---@param group ddp.optim.Group
---@return ddp.Tensor
local function orthogonalise(matrix, group)
  local a, b, c = unpack(group.ns_coefficients)
  local is_tall = matrix:size(1) > matrix:size(2)
  local x = (is_tall and matrix:t() or matrix) / matrix:norm():clamp_min(group.eps)
  for _ = 1, group.ns_steps do
    local gram = x:matmul(x:t())
    x = gram:matmul(gram):mul_(c):add_(gram, b):matmul(x):add_(x, a)
  end
  return is_tall and x:t() or x
end

function Muon.update(_, parameter, grad, state, group)
  local momentum = state.momentum_buffer:lerp_(grad, 1 - group.momentum)
  local direction = orthogonalise(group.nesterov and grad:lerp(momentum, group.momentum) or momentum, group)
  local rows, columns = unpack(parameter.shape)
  local scale = group.adjust_lr_fn == "original" and math.sqrt(math.max(1, rows / columns))
    or 0.2 * math.sqrt(math.max(rows, columns))
  parameter:mul_(1 - group.lr * group.weight_decay):add_(direction, -group.lr * scale)
end

return Muon
