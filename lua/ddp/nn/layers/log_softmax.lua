local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- LogSoftmax(dim): the logarithm of softmax along a dimension, computed stably.
---@class ddp.nn.LogSoftmax: ddp.nn.Module
local LogSoftmax = Module:extend("LogSoftmax")

---@param ... any
function LogSoftmax:init(...)
  self.dim = checks(self.class_name):dimension("dim", arguments.parse(self.class_name, { "dim" }, ...))
end

---@param x ddp.Tensor
---@return ddp.Tensor
function LogSoftmax:forward(x)
  return operators.log_softmax(x, self.dim)
end

---@return string
function LogSoftmax:extra_repr()
  return printing.settings(self, "dim")
end

return LogSoftmax
