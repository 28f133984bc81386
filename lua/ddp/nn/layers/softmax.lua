local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- Softmax(dim): exp(x) / sum(exp(x)) along a dimension.
---@class ddp.nn.Softmax: ddp.nn.Module
local Softmax = Module:extend("Softmax")

---@param ... any
function Softmax:init(...)
  self.dim = checks(self.class_name):dimension("dim", arguments.parse(self.class_name, { "dim" }, ...))
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Softmax:forward(x)
  return operators.softmax(x, self.dim)
end

---@return string
function Softmax:extra_repr()
  return printing.settings(self, "dim")
end

return Softmax
