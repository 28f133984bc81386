local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- Dropout(p = 0.5, inplace = false): in training, zeroes each element with probability `p` and scales the others by 1
--- / (1 - p).
---@class ddp.nn.Dropout: ddp.nn.Module
local Dropout = Module:extend("Dropout")

---@param ... any
function Dropout:init(...)
  local check = checks(self.class_name)
  local p, inplace = arguments.parse(self.class_name, { "p", "inplace" }, ...)
  self.p = check:number("p", p, 0, 1, 0.5)
  self.inplace = check:boolean("inplace", inplace, false)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Dropout:forward(x)
  return operators.dropout(x, self.p, self.training, self.inplace)
end

---@return string
function Dropout:extra_repr()
  return printing.settings(self, "p")
end

return Dropout
