local Module = require("ddp.nn.module")
local operators = require("ddp.internal.operators")

--- Sigmoid(): 1 / (1 + exp(-x)) of each element.
---@class ddp.nn.Sigmoid: ddp.nn.Module
local Sigmoid = Module:extend("Sigmoid")

---@param x ddp.Tensor
---@return ddp.Tensor
function Sigmoid:forward(x)
  return operators.sigmoid(x)
end

return Sigmoid
