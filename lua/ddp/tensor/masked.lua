--- Reductions over the elements that a mask keeps, under the names of torch.masked.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")

local masked = {}

local REDUCTION = { "input", "dim", "keepdim", "dtype", "mask" }
local SPREAD = { "input", "dim", "unbiased", "correction", "keepdim", "dtype", "mask" }

--- The input in the dtype that was asked for, and the mask in its shape.
---@param subject string
---@param input any
---@param dtype any
---@param mask any
---@return ddp.Tensor, ddp.Tensor
local function operands(subject, input, dtype, mask)
  local check = checks(subject)
  check:tensor("input", input)
  if type(mask) == "nil" then
    mask = operators.ones_like(input, "bool")
  end
  check:tensor("mask", mask)
  return dtype and input:to(dtype) or input, mask:bool():expand_as(input)
end

--- Sums of 16-bit reals are kept in float32 until they have been divided.
---@param subject string
---@param input ddp.Tensor
---@return ddp.Tensor
local function widened(subject, input)
  if not input:is_floating_point() then
    errors.raise("%s: input must be floating-point, not %s; convert it with :float()", subject, input.dtype)
  end
  return input.dtype == "float64" and input or input:float()
end

--- sum(input, dim?, keepdim = false, dtype?, mask?): the sum of the elements at which the mask is true.
---@param ... any
---@return ddp.Tensor
function masked.sum(...)
  local input, dim, keepdim, dtype, mask = arguments.parse("masked.sum", REDUCTION, ...)
  input, mask = operands("masked.sum", input, dtype, mask)
  return input:where(mask, false):sum(dim, keepdim, dtype)
end

--- mean(input, dim?, keepdim = false, dtype?, mask?): the mean of the elements at which the mask is true.
---@param ... any
---@return ddp.Tensor
function masked.mean(...)
  local input, dim, keepdim, dtype, mask = arguments.parse("masked.mean", REDUCTION, ...)
  input, mask = operands("masked.mean", input, dtype, mask)
  return (widened("masked.mean", input):where(mask, 0):sum(dim, keepdim) / mask:sum(dim, keepdim)):to(input.dtype)
end

---@param subject string
---@param ... any
---@return ddp.Tensor variance in float32 at least
---@return string dtype
local function variance(subject, ...)
  local input, dim, unbiased, correction, keepdim, dtype, mask = arguments.parse(subject, SPREAD, ...)
  input, mask = operands(subject, input, dtype, mask)
  if type(unbiased) ~= "nil" and (type(unbiased) ~= "boolean" or type(correction) ~= "nil") then
    errors.raise("%s: give unbiased as true or false, or else correction", subject)
  end
  local wide = widened(subject, input)
  local deviations = (wide - masked.mean(wide, dim, true, nil, mask)):where(mask, 0)
  local freedom = mask:sum(dim, keepdim, wide.dtype):sub(correction or (unbiased == false and 0 or 1)):clamp(0)
  return deviations:square():sum(dim, keepdim) / freedom, input.dtype
end

--- var(input, dim?, unbiased?, correction = 1, keepdim = false, dtype?, mask?): the variance of the elements at which
--- the mask is true.
---@param ... any
---@return ddp.Tensor
function masked.var(...)
  local result, dtype = variance("masked.var", ...)
  return result:to(dtype)
end

--- std(input, dim?, unbiased?, correction = 1, keepdim = false, dtype?, mask?): the square root of masked.var.
---@param ... any
---@return ddp.Tensor
function masked.std(...)
  local result, dtype = variance("masked.std", ...)
  return result:sqrt():to(dtype)
end

return masked
