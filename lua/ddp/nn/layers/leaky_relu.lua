local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- LeakyReLU(negative_slope = 0.01, inplace = false): multiplies negative elements by the slope.
---@class ddp.nn.LeakyReLU: ddp.nn.Module
local LeakyReLU = Module:extend("LeakyReLU")

---@param ... any
function LeakyReLU:init(...)
  local check = checks(self.class_name)
  local slope, inplace = arguments.parse(self.class_name, { "negative_slope", "inplace" }, ...)
  self.negative_slope = check:number("negative_slope", slope, -math.huge, math.huge, 0.01)
  self.inplace = check:boolean("inplace", inplace, false)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function LeakyReLU:forward(x)
  return operators.leaky_relu(x, self.negative_slope, self.inplace)
end

---@return string
function LeakyReLU:extra_repr()
  return printing.settings(self, "negative_slope")
end

return LeakyReLU
