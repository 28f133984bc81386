local inputs = require("spec.ops.table.inputs")

local N, Real, Positive, Fraction = inputs.N, inputs.Real, inputs.Positive, inputs.Fraction
local Whole, Mask, Special = inputs.Whole, inputs.Mask, inputs.Special

return {
  { "abs neg exp sin cos tanh sigmoid erf square relu", { Real(N, 4) }, { Real() }, { Special(6) } },
  { "floor ceil round sign", { Real(N, 4) }, { Real() } },
  { "log log2 log10 log1p sqrt rsqrt reciprocal", { Positive(N, 4) }, { Positive() }, { Special(6) } },
  { "abs neg exp square sign relu", { Whole(N, 4) } },
  { "isnan isinf isfinite logical_not", { Special(N, 6) }, { Whole(N, 4) } },
  { "gelu silu softplus leaky_relu logsigmoid relu_ zero_", { Real(N, 4) }, { Real() } },
  { "gelu", { Real(N, 4), { approximate = "tanh" } } },
  { "softplus", { Real(N, 4), 2, 1.5 } },
  { "leaky_relu", { Real(N, 4), 0.2 }, { Real(N, 4), 0.2, true } },
  { "silu", { Real(N, 4), true } },
  { "add sub mul div maximum minimum", { Real(N, 1, 4), Real(2, 1) }, { Real(), Real(N) }, { Whole(N, 2), Real(2) } },
  { "maximum minimum", { Special(6, 1), Special(6) } },
  { "add sub mul div add_ sub_ mul_ div_", { Real(N, 4), 1.5 }, { Real(N, 4), Real(4) } },
  { "add sub mul div", { Whole(N, 4), 2 } },
  { "add sub add_ sub_", { Real(N, 4), Real(4), { alpha = 0.5 } } },
  { "pow", { Positive(N, 4), Real(4) }, { Real(N, 4), 3 }, { Real(N), 2 }, { Positive(N), -0.5 }, { Whole(N), 2 } },
  { "eq ne lt le gt ge logical_and logical_or", { Whole(N, 4), Whole(4) }, { Special(6, 1), Special(6) } },
  { "eq ne lt le gt ge", { Whole(N, 4), 0.5 }, { Real(N, 4), 0 } },
  { "logical_and logical_or", { Mask(N, 4), Mask(4) } },
  { "clamp clamp_", { Real(N, 4), -1, 0.5 }, { Real(N, 4), { max = 1 } }, { Real(N, 4), Real(4), Positive(N, 1) } },
  { "clamp_min clamp_max", { Real(N, 4), 0.5 }, { Real(N, 4), Real(4) } },
  { "lerp lerp_", { Real(N, 4), Real(4), 0.25 }, { Real(N, 4), Real(N, 4), Fraction(N, 1) } },
  { "where", { Mask(N, 4), Real(N, 1), Real(4) }, { Mask(N, 4), Real(4), 2 } },
  { "masked_fill masked_fill_", { Real(N, 4), Mask(4), -3 }, { Real(N, 4), Mask(N, 1), Real() } },
  { "copy_", { Real(N, 4), Real(4) }, { Real(N, 4), Whole(N, 4) } },
  { "fill_", { Real(N, 4), 2.5 }, { Real(N, 4), Real() } },
}
