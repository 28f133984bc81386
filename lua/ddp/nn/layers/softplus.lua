local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- Softplus(beta = 1, threshold = 20): log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold.
---@class ddp.nn.Softplus: ddp.nn.Module
local Softplus = Module:extend("Softplus")

---@param ... any
function Softplus:init(...)
  local check = checks(self.class_name)
  local beta, threshold = arguments.parse(self.class_name, { "beta", "threshold" }, ...)
  self.beta = check:number("beta", beta, -math.huge, math.huge, 1)
  self.threshold = check:number("threshold", threshold, -math.huge, math.huge, 20)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Softplus:forward(x)
  return operators.softplus(x, self.beta, self.threshold)
end

---@return string
function Softplus:extra_repr()
  return printing.settings(self, "beta", "threshold")
end

return Softplus
