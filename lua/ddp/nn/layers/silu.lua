local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")

--- SiLU(inplace = false): each element times its sigmoid.
---@class ddp.nn.SiLU: ddp.nn.Module
local SiLU = Module:extend("SiLU")

---@param ... any
function SiLU:init(...)
  self.inplace = checks(self.class_name):boolean("inplace", arguments.parse(self.class_name, { "inplace" }, ...), false)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function SiLU:forward(x)
  return operators.silu(x, self.inplace)
end

return SiLU
