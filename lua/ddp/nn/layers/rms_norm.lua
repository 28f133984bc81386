local Module = require("ddp.nn.module")
local affine = require("ddp.nn.layers.affine")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- RMSNorm(normalized_shape, eps?, elementwise_affine = true, device, dtype): divides each sample by the root of its
--- mean square over the last dimensions, then scales it.
---@class ddp.nn.RMSNorm: ddp.nn.Module
local RMSNorm = Module:extend("RMSNorm")

local NAMES = { "normalized_shape", "eps", "elementwise_affine", "device", "dtype" }

---@param ... any
function RMSNorm:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.normalized_shape = affine.normalized_shape(check, given.normalized_shape)
  self.eps = given.eps ~= nil and check:number("eps", given.eps, 0, math.huge) or nil
  self.elementwise_affine = check:boolean("elementwise_affine", given.elementwise_affine, true)
  if self.elementwise_affine then
    affine.add_parameters(self, self.normalized_shape, false, given)
  end
  self:reset_parameters()
end

RMSNorm.reset_parameters = affine.reset_parameters

---@param x ddp.Tensor shape (..., normalized_shape)
---@return ddp.Tensor
function RMSNorm:forward(x)
  return operators.rms_norm(x, self.normalized_shape, self.weight, self.eps)
end

---@return string
function RMSNorm:extra_repr()
  return printing.settings(self, "normalized_shape", "eps", "elementwise_affine")
end

return RMSNorm
