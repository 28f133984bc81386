local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")
local weighted = require("ddp.nn.layers.weighted")

--- Linear(in_features, out_features, bias = true, device, dtype): multiplies the last dimension by a learned matrix,
--- and adds a learned bias.
---@class ddp.nn.Linear: ddp.nn.Module
local Linear = Module:extend("Linear")

local NAMES = { "in_features", "out_features", "bias", "device", "dtype" }

---@param ... any
function Linear:init(...)
  local check = checks(self.class_name)
  local in_features, out_features, bias, device, dtype = arguments.parse(self.class_name, NAMES, ...)
  self.in_features = check:integer("in_features", in_features, 0)
  self.out_features = check:integer("out_features", out_features, 0)
  local bias_size = check:boolean("bias", bias, true) and out_features
  weighted.add_parameters(
    self,
    { out_features, in_features },
    bias_size,
    { device = device, dtype = dtype or "float32" }
  )
  self:reset_parameters()
end

Linear.reset_parameters = weighted.reset_parameters

---@param x ddp.Tensor shape (..., in_features)
---@return ddp.Tensor # shape (..., out_features)
function Linear:forward(x)
  return operators.linear(x, self.weight, self.bias)
end

---@return string
function Linear:extra_repr()
  return printing.settings(self, "in_features", "out_features") .. (self.bias and "" or ", bias = false")
end

return Linear
