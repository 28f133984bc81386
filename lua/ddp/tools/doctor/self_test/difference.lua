--- Decides whether a tensor from the GPU is the CPU's up to rounding, and words the difference if not.
local ddp = require("ddp")

--- Rounding errors are random and seldom near their bound, so their root mean square must be this much smaller. That
--- finds a small error in every element.
local TYPICAL_FRACTION = 1 / 4

--- An element's terms are taken to be as large as the tensor's root mean square, or this much of its largest element.
local TERM_FRACTION = 1 / 4

--- Below float16's least normal number, errors no longer shrink with the values.
local LEAST_MAGNITUDES = { float16 = 2 ^ -14 }

---@param x ddp.Tensor
---@return number
local function root_mean_square(x)
  return math.sqrt(x:square():mean():item())
end

---@param actual ddp.Tensor
---@param expected ddp.Tensor
---@param is_wrong ddp.Tensor
---@return string?
local function wrong_elements(actual, expected, is_wrong)
  if not is_wrong:any():item() then
    return nil
  end
  local first = is_wrong:byte():argmax():item()
  return ("%d of %d elements differ; element %d is %.9g, not %.9g"):format(
    is_wrong:sum():item(),
    is_wrong:numel(),
    first,
    actual[first]:double():item(),
    expected[first]:double():item()
  )
end

--- A real element may be off by `tolerance` times the sum of its magnitude and that of the terms which may have
--- cancelled in it. Others, and those that are not finite, must be equal.
---@param actual ddp.Tensor on the CPU
---@param expected ddp.Tensor
---@param tolerance number
---@return string? # nil if they agree
return function(actual, expected, tolerance)
  if tostring(actual.shape) ~= tostring(expected.shape) then
    return ("its shape is %s, not %s"):format(actual.shape, expected.shape)
  elseif expected:numel() == 0 then
    return nil
  end
  actual, expected = actual:reshape(-1), expected:reshape(-1)
  if not expected:is_floating_point() then
    return wrong_elements(actual, expected, actual:ne(expected))
  end
  local least = LEAST_MAGNITUDES[actual.dtype] or 0
  actual, expected = actual:double(), expected:double()
  local finite = expected:nan_to_num(0, 0, 0)
  local typical = root_mean_square(finite) + least
  local is_same = actual:eq(expected):logical_or(actual:isnan():logical_and(expected:isnan()))
  local errors = ddp.where(is_same, 0, (actual - expected):abs())
  local terms = math.max(typical, finite:abs():max():item() * TERM_FRACTION)
  local wrong = wrong_elements(actual, expected, errors:le((finite:abs() + terms) * tolerance):logical_not())
  if wrong or root_mean_square(errors) <= typical * tolerance * TYPICAL_FRACTION then
    return wrong
  end
  return ("the elements are off by %.2g of their size, where %.2g is allowed"):format(
    root_mean_square(errors) / typical,
    tolerance * TYPICAL_FRACTION
  )
end
