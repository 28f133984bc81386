local Module = require("ddp.nn.module")
local operators = require("ddp.internal.operators")

--- Tanh(): the hyperbolic tangent of each element.
---@class ddp.nn.Tanh: ddp.nn.Module
local Tanh = Module:extend("Tanh")

---@param x ddp.Tensor
---@return ddp.Tensor
function Tanh:forward(x)
  return operators.tanh(x)
end

return Tanh
