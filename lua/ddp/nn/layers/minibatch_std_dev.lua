local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local dist = require("ddp.dist")
local groups = require("ddp.dist.groups")

--- MinibatchStdDev(eps = 1e-8, group): appends one channel that holds the standard deviation of the whole batch,
--- across all ranks, averaged over its features.
---@class ddp.nn.MinibatchStdDev: ddp.nn.Module
local MinibatchStdDev = Module:extend("MinibatchStdDev")

---@param ... any
function MinibatchStdDev:init(...)
  local eps, group = arguments.parse(self.class_name, { "eps", "group" }, ...)
  self.eps = checks(self.class_name):number("eps", eps, 0, math.huge, 1e-8)
  self.group = groups.checked(self.class_name, group)
end

---@param x ddp.Tensor shape (N, C, ...)
---@return ddp.Tensor # shape (N, C + 1, ...)
function MinibatchStdDev:forward(x)
  local check = checks(self.class_name)
  local shape = { unpack(check:tensor("the input", x).shape) }
  check:that("the input's shape", shape, #shape >= 2, "(N, C, ...)")
  local spread = (dist.var(x, { dim = 1, correction = 0, group = self.group }) + self.eps):sqrt():mean()
  shape[2] = 1
  return ddp.cat({ x, spread:expand(shape) }, 2)
end

return MinibatchStdDev
