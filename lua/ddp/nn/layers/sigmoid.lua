local Module = require("ddp.nn.module")
local operators = require("ddp.operators")

--- Sigmoid()
---@class ddp.nn.Sigmoid: ddp.nn.Module
local Sigmoid = Module:extend("Sigmoid")

---@param x ddp.Tensor
---@return ddp.Tensor
function Sigmoid:forward(x)
  return operators.sigmoid(x)
end

return Sigmoid
