--- The sets in which parameters and values must lie.
local errors = require("ddp.internal.errors")

---@class ddp.distributions.Constraint
---@field text string follows "must be"
---@field holds fun(x: ddp.Tensor): ddp.Tensor

local constraints = {}

---@param text string
---@param holds fun(x: ddp.Tensor): ddp.Tensor
---@return ddp.distributions.Constraint
function constraints.new(text, holds)
  return { text = text, holds = holds }
end

constraints.real = constraints.new("free of NaN", function(x)
  return x:eq(x)
end)

constraints.positive = constraints.new("above 0", function(x)
  return x:gt(0)
end)

constraints.nonnegative = constraints.new("at least 0", function(x)
  return x:ge(0)
end)

constraints.unit_interval = constraints.new("from 0 to 1", function(x)
  return x:ge(0):logical_and(x:le(1))
end)

constraints.boolean = constraints.new("0 or 1", function(x)
  return x:eq(0):logical_or(x:eq(1))
end)

constraints.count = constraints.new("a whole number of at least 0", function(x)
  return x:ge(0):logical_and(x:floor():eq(x))
end)

constraints.simplex = constraints.new("at least 0 and add up to 1 along the last dimension", function(x)
  local tolerance = x:element_size() == 2 and 2e-2 or 1e-5
  return x:ge(0):all(-1):logical_and((x:sum(-1) - 1):abs():lt(tolerance))
end)

--- It waits for the device, and is a collective if `x` is split.
---@param subject string
---@param name string
---@param x ddp.Tensor
---@param constraint ddp.distributions.Constraint
function constraints.require(subject, name, x, constraint)
  x = x:detach()
  if x.device == "meta" or constraint.holds(x):all():item() then
    return
  end
  local fails = constraint.holds(x):logical_not()
  local example = fails.shape == x.shape and (", but holds %g"):format(x[fails]:flatten()[1]:item()) or ""
  errors.raise("%s: %s must be %s%s", subject, name, constraint.text, example)
end

return constraints
