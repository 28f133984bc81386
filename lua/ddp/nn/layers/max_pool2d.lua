local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- MaxPool2d(kernel_size, stride = kernel_size, padding = 0, dilation = 1, return_indices = false, ceil_mode = false):
--- the largest element of each window of each map.
---@class ddp.nn.MaxPool2d: ddp.nn.Module
local MaxPool2d = Module:extend("MaxPool2d")

local NAMES = { "kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode" }

---@param ... any
function MaxPool2d:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.kernel_size = check:integers("kernel_size", given.kernel_size, 2, 1)
  self.stride = check:integers("stride", given.stride, 2, 1, self.kernel_size)
  self.padding = check:integers("padding", given.padding, 2, 0, 0)
  self.dilation = check:integers("dilation", given.dilation, 2, 1, 1)
  self.return_indices = check:boolean("return_indices", given.return_indices, false)
  self.ceil_mode = check:boolean("ceil_mode", given.ceil_mode, false)
end

---@param x ddp.Tensor shape (N, C, H, W)
---@return ddp.Tensor maxima
---@return ddp.Tensor? indices
function MaxPool2d:forward(x)
  local size, stride = self.kernel_size, self.stride
  return operators.max_pool2d(x, size, stride, self.padding, self.dilation, self.ceil_mode, self.return_indices)
end

---@return string
function MaxPool2d:extra_repr()
  return printing.settings(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")
end

return MaxPool2d
