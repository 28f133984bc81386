local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- Flatten(start_dim = 2, end_dim = -1): joins dimensions into one: by default, all but the batch dimension.
---@class ddp.nn.Flatten: ddp.nn.Module
local Flatten = Module:extend("Flatten")

---@param ... any
function Flatten:init(...)
  local check = checks(self.class_name)
  local start_dim, end_dim = arguments.parse(self.class_name, { "start_dim", "end_dim" }, ...)
  self.start_dim = check:dimension("start_dim", start_dim, 2)
  self.end_dim = check:dimension("end_dim", end_dim, -1)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Flatten:forward(x)
  return operators.flatten(x, self.start_dim, self.end_dim)
end

---@return string
function Flatten:extra_repr()
  return printing.settings(self, "start_dim", "end_dim")
end

return Flatten
