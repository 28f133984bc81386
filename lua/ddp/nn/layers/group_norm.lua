local Module = require("ddp.nn.module")
local affine = require("ddp.nn.layers.affine")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- GroupNorm(num_groups, num_channels, eps = 1e-5, affine = true, device, dtype, bias = true): normalises each group of
--- channels of each sample.
---@class ddp.nn.GroupNorm: ddp.nn.Module
local GroupNorm = Module:extend("GroupNorm")

local NAMES = { "num_groups", "num_channels", "eps", "affine", "device", "dtype", "bias" }

---@param ... any
function GroupNorm:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.num_groups = check:integer("num_groups", given.num_groups, 1)
  self.num_channels = check:integer("num_channels", given.num_channels, 0)
  local divides = self.num_channels % self.num_groups == 0
  check:that("num_channels", self.num_channels, divides, ("a multiple of num_groups (%d)"):format(self.num_groups))
  self.eps = check:number("eps", given.eps, 0, math.huge, 1e-5)
  self.affine = check:boolean("affine", given.affine, true)
  local has_bias = check:boolean("bias", given.bias, true)
  if self.affine then
    affine.add_parameters(self, { self.num_channels }, has_bias, given)
  end
  self:reset_parameters()
end

GroupNorm.reset_parameters = affine.reset_parameters

---@param x ddp.Tensor shape (N, num_channels, ...)
---@return ddp.Tensor
function GroupNorm:forward(x)
  return operators.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
end

---@return string
function GroupNorm:extra_repr()
  return printing.settings(self, "num_groups", "num_channels", "eps", "affine")
end

return GroupNorm
