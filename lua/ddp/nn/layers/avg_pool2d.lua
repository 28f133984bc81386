local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- AvgPool2d(kernel_size, stride = kernel_size, padding = 0, ceil_mode = false, count_include_pad = true,
--- divisor_override): the mean of each window of each map.
---@class ddp.nn.AvgPool2d: ddp.nn.Module
local AvgPool2d = Module:extend("AvgPool2d")

local NAMES = { "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override" }

---@param ... any
function AvgPool2d:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.kernel_size = check:integers("kernel_size", given.kernel_size, 2, 1)
  self.stride = check:integers("stride", given.stride, 2, 1, self.kernel_size)
  self.padding = check:integers("padding", given.padding, 2, 0, 0)
  self.ceil_mode = check:boolean("ceil_mode", given.ceil_mode, false)
  self.count_include_pad = check:boolean("count_include_pad", given.count_include_pad, true)
  self.divisor_override = given.divisor_override and check:integer("divisor_override", given.divisor_override, 1)
end

---@param x ddp.Tensor shape (N, C, H, W)
---@return ddp.Tensor
function AvgPool2d:forward(x)
  local size, stride, divisor = self.kernel_size, self.stride, self.divisor_override
  return operators.avg_pool2d(x, size, stride, self.padding, self.ceil_mode, self.count_include_pad, divisor)
end

---@return string
function AvgPool2d:extra_repr()
  return printing.settings(self, "kernel_size", "stride", "padding")
end

return AvgPool2d
