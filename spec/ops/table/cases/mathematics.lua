local inputs = require("spec.ops.table.inputs")

local N, Real, Positive, Fraction = inputs.N, inputs.Real, inputs.Positive, inputs.Fraction
local Whole, Mask, Special, Constant = inputs.Whole, inputs.Mask, inputs.Special, inputs.Constant
local AboveOne, Nonzero = inputs.AboveOne, inputs.Nonzero

return {
  { "expm1 exp2 atan sinh cosh asinh erfc sinc deg2rad rad2deg", { Real(N, 4) }, { Real() }, { Whole(N) } },
  { "tan asin acos atanh erfinv logit", { Fraction(N, 4) }, { Fraction() } },
  { "expm1 exp2 tan asin acos atan sinh cosh asinh acosh atanh erfc erfinv logit lgamma digamma", { Special(6) } },
  { "acosh", { AboveOne(N, 4) } },
  { "lgamma digamma", { Positive(N, 4) }, { Constant(Real(N, 4)) } },
  { "polygamma", { 1, Positive(N, 4) }, { 0, Positive(N) }, { 2, Constant(Real(4)) }, { 5, AboveOne(N) } },
  { "logit", { Positive(N, 4), 0.3 } },
  { "trunc frac", { Real(N, 4) }, { Real() } },
  { "round", { Real(N, 4), { decimals = 1 } } },
  { "signbit isposinf isneginf", { Real(N, 4) }, { Special(2, 2) }, { Whole(N) } },
  { "nan_to_num", { Real(N, 4) }, { Special(N, 6), 1, 2, 3 }, { Whole(N) } },
  {
    "atan2 hypot logaddexp copysign fmax fmin ldexp",
    { Real(N, 4), Real(4) },
    { Real(), Real(N, 1) },
  },
  { "atan2 hypot logaddexp fmax fmin xlogy fmod remainder", { Special(6, 1), Special(6) } },
  { "xlogy", { Real(N, 4), Positive(4) }, { Whole(N, 4), Positive(N, 1) }, { Real(N), 2 } },
  { "xlog1py", { Real(N, 4), Positive(4) } },
  { "fmod remainder", { Real(N, 4), Fraction(4) }, { Real(N, 4), -0.75 } },
  { "fmod remainder floor_divide", { Whole(N, 4), Nonzero(4) }, { Whole(N, 4), -2 } },
  { "floor_divide", { Real(N, 4), Fraction(4) }, { Real(N, 4), -0.75 } },
  {
    "div div_",
    { Real(N, 4), Fraction(4), { rounding_mode = "floor" } },
    { Real(N, 4), Fraction(4), { rounding_mode = "trunc" } },
    { Whole(N, 4), Nonzero(4), { rounding_mode = "trunc" } },
  },
  { "addcmul addcdiv", { Real(N, 4), Real(4), Positive(N, 1), { value = 0.5 } }, { Real(), Real(N), Positive(N) } },
  { "addcmul", { Whole(N, 4), Whole(4), Whole(N, 1), { value = 3 } } },
  { "maximum minimum", { Real(N, 4), Real(4) } },
  { "heaviside", { Whole(N, 4), Whole(4) } },
  { "isclose", { Real(N, 4), Real(4), 0.5, 0.25 }, { Special(6, 1), Special(6), { equal_nan = true } } },
  { "logical_xor", { Whole(N, 4), Whole(4) }, { Mask(N, 4), Mask(4) } },
  { "bitwise_and bitwise_or bitwise_xor", { Whole(N, 4), Whole(4) }, { Mask(N, 4), Mask(4) }, { Whole(N), 6 } },
  { "bitwise_not", { Whole(N, 4) }, { Mask(N, 4) } },
  { "bitwise_left_shift bitwise_right_shift", { Whole(N, 4), Whole(4) }, { Whole(N, 4), 2 } },
}
