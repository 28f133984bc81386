local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local init = require("ddp.nn.initializers")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")
local weighted = require("ddp.nn.layers.weighted")

--- Bilinear(in1_features, in2_features, out_features, bias = true, device, dtype): each output is the first input times
--- a learned matrix times the second input, plus a learned bias.
---@class ddp.nn.Bilinear: ddp.nn.Module
local Bilinear = Module:extend("Bilinear")

local NAMES = { "in1_features", "in2_features", "out_features", "bias", "device", "dtype" }

---@param ... any
function Bilinear:init(...)
  local check = checks(self.class_name)
  local in1_features, in2_features, out_features, bias, device, dtype = arguments.parse(self.class_name, NAMES, ...)
  self.in1_features = check:integer("in1_features", in1_features, 1)
  self.in2_features = check:integer("in2_features", in2_features, 0)
  self.out_features = check:integer("out_features", out_features, 0)
  local bias_size = check:boolean("bias", bias, true) and out_features
  local shape = { out_features, in1_features, in2_features }
  weighted.add_parameters(self, shape, bias_size, { device = device, dtype = dtype or "float32" })
  self:reset_parameters()
end

--- Draws the weight and the bias uniformly within 1 / sqrt(in1_features).
function Bilinear:reset_parameters()
  local bound = 1 / math.sqrt(self.in1_features)
  init.uniform_(self.weight, -bound, bound)
  if self.bias then
    init.uniform_(self.bias, -bound, bound)
  end
end

---@param input1 ddp.Tensor shape (..., in1_features)
---@param input2 ddp.Tensor shape (..., in2_features)
---@return ddp.Tensor # shape (..., out_features)
function Bilinear:forward(input1, input2)
  return operators.bilinear(input1, input2, self.weight, self.bias)
end

---@return string
function Bilinear:extra_repr()
  return printing.settings(self, "in1_features", "in2_features", "out_features")
    .. (self.bias and "" or ", bias = false")
end

return Bilinear
