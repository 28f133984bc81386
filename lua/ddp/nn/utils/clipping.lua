--- Gradient clipping, for dense and sparse gradients alike.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")

local clipping = {}

--- The data-parallel layer's place: it runs before clipping looks at a gradient.
---@type fun(parameters: ddp.Tensor[], name: string, limit: number, norm_type: number?)|false
clipping.before_clip = false

--- Checks the parameters, and returns them as a list whose gradients are ready.
---@param check ddp.Checks
---@param given any
---@param ... number the limit, and the type of a norm
---@return ddp.Tensor[]
local function ready_parameters(check, given, ...)
  local parameters = handle.is_tensor(given) and { given } or given
  -- A module, or a table by name, would pass for an empty list.
  local is_list = type(parameters) == "table"
    and not registry.record_of(parameters)
    and (parameters[1] ~= nil or next(parameters) == nil)
  check:that("parameters", given, is_list, "a tensor or a list of them, such as model:parameters()")
  local list = {}
  for position = 1, #parameters do
    list[position] = check:tensor("each of the parameters", parameters[position])
  end
  if clipping.before_clip then
    clipping.before_clip(list, check.subject, ...)
  end
  return list
end

---@param check ddp.Checks
---@param name string
---@param value any
---@return number
local function limit_of(check, name, value)
  return check:that(name, value, type(value) == "number" and value >= 0, "a number of at least 0")
end

local NORM_ARGUMENTS = { "parameters", "max_norm", "norm_type", "error_if_nonfinite", "foreach" }

--- clip_grad_norm_(parameters, max_norm, norm_type = 2, error_if_nonfinite = false, foreach?): scales all gradients by
--- one factor, so that their joint norm is at most `max_norm`. Only `error_if_nonfinite` waits for a GPU. `foreach`
--- changes nothing.
---@param ... any
---@return ddp.Tensor # the norm before clipping
function clipping.clip_grad_norm_(...)
  local check = checks("clip_grad_norm_")
  local parameters, max_norm, norm_type, is_strict = arguments.parse(check.subject, NORM_ARGUMENTS, ...)
  limit_of(check, "max_norm", max_norm)
  norm_type = norm_type == "inf" and math.huge or norm_type or 2
  check:that("norm_type", norm_type, type(norm_type) == "number" and norm_type > 0, "a number above 0, or math.huge")
  is_strict = check:boolean("error_if_nonfinite", is_strict, false)
  parameters = ready_parameters(check, parameters, max_norm, norm_type)
  local norm = operators._gradient_norm(parameters, norm_type)
  if is_strict and not norm:isfinite():item() then
    local message = "clip_grad_norm_: the gradients' norm is %s, so they cannot be clipped; "
      .. "ddp.autograd.detect_anomaly finds where a NaN began"
    errors.raise(message, tostring(norm:item()))
  end
  operators._clip_grad_norm(parameters, norm, max_norm)
  return norm
end

--- clip_grad_value_(parameters, clip_value, foreach?): clamps each element of the gradients to within `clip_value` of
--- 0. `foreach` changes nothing.
---@param ... any
function clipping.clip_grad_value_(...)
  local check = checks("clip_grad_value_")
  local parameters, limit = arguments.parse(check.subject, { "parameters", "clip_value", "foreach" }, ...)
  limit_of(check, "clip_value", limit)
  operators._clip_grad_value(ready_parameters(check, parameters, limit), limit)
end

return clipping
