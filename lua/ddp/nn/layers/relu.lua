local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")

--- ReLU(inplace = false): replaces negative elements by 0.
---@class ddp.nn.ReLU: ddp.nn.Module
local ReLU = Module:extend("ReLU")

---@param ... any
function ReLU:init(...)
  self.inplace = checks(self.class_name):boolean("inplace", arguments.parse(self.class_name, { "inplace" }, ...), false)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function ReLU:forward(x)
  return (self.inplace and operators.relu_ or operators.relu)(x)
end

return ReLU
