local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- AdaptiveAvgPool2d(output_size): averages windows that are chosen so that each map gets this size.
---@class ddp.nn.AdaptiveAvgPool2d: ddp.nn.Module
local AdaptiveAvgPool2d = Module:extend("AdaptiveAvgPool2d")

---@param ... any
function AdaptiveAvgPool2d:init(...)
  local size = arguments.parse(self.class_name, { "output_size" }, ...)
  self.output_size = checks(self.class_name):integers("output_size", size, 2, 0)
end

---@param x ddp.Tensor shape (N, C, H, W)
---@return ddp.Tensor
function AdaptiveAvgPool2d:forward(x)
  return operators.adaptive_avg_pool2d(x, self.output_size)
end

---@return string
function AdaptiveAvgPool2d:extra_repr()
  return printing.settings(self, "output_size")
end

return AdaptiveAvgPool2d
