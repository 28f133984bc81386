--- Mixed precision: the regions in which operators choose their dtype. engine/dispatch/autocast.h has the rules.
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")
local unwind = require("ddp.internal.unwind")

local autocast = {}

--- One of the open regions. It never changes, so it can be kept and entered again.
---@class ddp.AutocastRegion
---@field is_enabled boolean
---@field outer ddp.AutocastRegion?
---@field owner any the model that opened it, if one did

---@type ddp.AutocastRegion
local OUTSIDE = { is_enabled = false }
local current = OUTSIDE

---@param region ddp.AutocastRegion
local function switch_to(region)
  current = region
  operators.set_autocast(region.is_enabled, region ~= OUTSIDE)
end

---@return ddp.AutocastRegion
function autocast.region()
  return current
end

--- Calls `fn` in a region, or outside all if that is nil.
---@param region ddp.AutocastRegion?
---@param fn function
---@param ... any
---@return any ...
function autocast.inside(region, fn, ...)
  local previous = current
  if (region or OUTSIDE) == previous then
    return fn(...)
  end
  switch_to(region or OUTSIDE)
  return unwind.finally(switch_to, previous, fn, ...)
end

--- Calls `fn` in a model's region. If recompute has come back into that, the model may have switched autocast off.
---@param owner any
---@param fn function
---@param ... any
---@return any ...
function autocast.for_model(owner, fn, ...)
  ---@type ddp.AutocastRegion?
  local region = current
  while region and region.owner ~= owner do
    region = region.outer
  end
  return autocast.inside(region and current or { is_enabled = true, outer = current, owner = owner }, fn, ...)
end

--- Checks a setting, and tells whether it switches autocast on.
---@param subject string
---@param name string
---@param dtype any
---@return boolean
function autocast.is_asked_by(subject, name, dtype)
  if dtype == "float16" then
    errors.raise(
      '%s: %s cannot be "float16", in which small gradients vanish unless the loss is scaled; use "bfloat16"',
      subject,
      name
    )
  end
  checks(subject):that(name, dtype, dtype == "bfloat16" or dtype == false, '"bfloat16" or false')
  return dtype == "bfloat16"
end

--- The dtype of parameters that a layer makes to suit its first input.
---@param input ddp.Tensor
---@return string
function autocast.parameter_dtype(input)
  local is_narrowed = current.is_enabled and input.dtype == "bfloat16"
  return input:is_floating_point() and not is_narrowed and input.dtype or "float32"
end

--- Calls `fn` in mixed precision: matmuls, convolutions, attention and recurrent layers run in bfloat16, and losses,
--- softmax and sums in float32. Parameters and their gradients keep their dtype. `false` switches it off again.
---@param dtype "bfloat16"|false
---@param fn function or a module
---@param ... any its arguments
---@return any ...
function autocast.run(dtype, fn, ...)
  local region = { is_enabled = autocast.is_asked_by("autocast", "dtype", dtype), outer = current }
  return autocast.inside(region, checks("autocast"):callable("fn", fn), ...)
end

--- Whether operators run in mixed precision.
---@return boolean
function autocast.is_enabled()
  return current.is_enabled
end

return autocast
