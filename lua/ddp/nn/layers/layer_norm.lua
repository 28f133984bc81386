local Module = require("ddp.nn.module")
local affine = require("ddp.nn.layers.affine")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- LayerNorm(normalized_shape, eps = 1e-5, elementwise_affine = true, bias = true, device, dtype): normalises each
--- sample over the last dimensions, then scales and shifts it.
---@class ddp.nn.LayerNorm: ddp.nn.Module
local LayerNorm = Module:extend("LayerNorm")

local NAMES = { "normalized_shape", "eps", "elementwise_affine", "bias", "device", "dtype" }

---@param ... any
function LayerNorm:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.normalized_shape = affine.normalized_shape(check, given.normalized_shape)
  self.eps = check:number("eps", given.eps, 0, math.huge, 1e-5)
  self.elementwise_affine = check:boolean("elementwise_affine", given.elementwise_affine, true)
  local has_bias = check:boolean("bias", given.bias, true)
  if self.elementwise_affine then
    affine.add_parameters(self, self.normalized_shape, has_bias, given)
  end
  self:reset_parameters()
end

LayerNorm.reset_parameters = affine.reset_parameters

---@param x ddp.Tensor shape (..., normalized_shape)
---@return ddp.Tensor
function LayerNorm:forward(x)
  return operators.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)
end

---@return string
function LayerNorm:extra_repr()
  return printing.settings(self, "normalized_shape", "eps", "elementwise_affine")
end

return LayerNorm
