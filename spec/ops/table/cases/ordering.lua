-- Products, scans, order statistics, searches and counts.
local inputs = require("spec.ops.table.inputs")

local N, Real, Whole, Mask, Index = inputs.N, inputs.Real, inputs.Whole, inputs.Mask, inputs.Index
local Constant, Rising, Special, NearOne = inputs.Constant, inputs.Rising, inputs.Special, inputs.NearOne

return {
  { "prod", { NearOne(N, 4) }, { Real(N, 4), 2 }, { NearOne(2, N, 4), 2, true }, { Real() }, { Whole(N, 4), -1 } },
  { "prod cumprod", { inputs.WithZeros(N, 5), 2 }, { Mask(N, 4), 2, { dtype = "float32" } } },
  {
    "cumprod logcumsumexp cummax cummin",
    { Real(N, 4), 2 },
    { NearOne(2, N, 5), 2 },
    { Real(N, 1), -1 },
    { Real(), 1 },
  },
  { "cumprod cummax cummin", { Whole(N, 7), 2 } },
  { "logcumsumexp cummax cummin", { Special(N, 4), 2 } },
  { "diff", { Real(N, 4) }, { Real(N, 4), 2, 1 }, { Mask(N, 4) }, { Real(N, 2), 1, 2, Real(N, 1), Real(N, 2) } },
  { "nansum nanmean", { Real(N, 4) }, { Real(N, 4), 1, true }, { Special(N, 2), 2 }, { Special(N, 6), 1 } },
  { "nansum count_nonzero", { Whole(N, 4) }, { Mask(2, N, 4), { 1, -1 } } },
  { "aminmax", { Real(N, 4) }, { Real(N, 4), { dim = 2, keepdim = true } } },
  {
    "var_mean std_mean",
    { Real(N, 4) },
    { Real(N, 4), 1 },
    { Real(N, 4), { dim = 2, correction = 0, keepdim = true } },
  },
  {
    "median nanmedian",
    { Real(N, 4) },
    { Real(N, 4), 2 },
    { Real(2, N, 3), 2, true },
    { Real() },
    { Special(N, 5), 2 },
  },
  { "median nanmedian", { Whole(N, 6), 2 } },
  { "kthvalue", { Real(N, 5), 2 }, { Real(4, N), 4, 1, true }, { Real(), 1 } },
  { "mode", { Whole(N, 9) }, { Whole(5, N), 1, true }, { Real(N, 4) } },
  {
    "quantile nanquantile",
    { Real(N, 4), 0.3 },
    { Real(N, 5), inputs.Fraction(2), 2 },
    { Real(4, N, 2), 0.5, 1, true, { interpolation = "midpoint" } },
    { Real(N, 4), 0.5, 2, { interpolation = "lower" } },
    { Real(N, 4), 0.5, 2, { interpolation = "higher" } },
    { Special(N, 4), 0.6, 2, { interpolation = "nearest" } },
  },
  {
    "searchsorted",
    { Rising(7), Constant(Real(N, 4)) },
    { Rising(N, 5), Whole(N, 3), { right = true } },
    { Rising(N), 0.5, { side = "right", out_int32 = true } },
    { Rising(6), Special(N, 2) },
  },
  { "bucketize", { Whole(N, 4), Rising(7) }, { Whole(N, 4), Rising(7), { right = true } } },
  {
    "isin",
    { Whole(N, 4), Whole(2) },
    { Constant(Real(N, 4)), Whole(2) },
    { Whole(N, 4), Rising(2, 5), { invert = true } },
  },
  { "isin", { Special(N, 4), Rising(12) }, { 1, Whole(N) } },
  { "bincount", { Index(2, N), reads = true }, { Index(4, 5), Real(5), 6, reads = true } },
  { "histc", { Constant(Real(N, 4)), 5, reads = true }, { Constant(Real(N, 4)), 4, -1, 1.5 } },
  {
    "unique unique_consecutive",
    { Whole(N, 4), reads = true },
    { Whole(N, 4), { return_inverse = true, return_counts = true }, reads = true },
    { Mask(N, 3), { return_inverse = true, return_counts = true, dim = 1 }, reads = true },
    { Whole(2, N, 2), { return_inverse = true, return_counts = true, dim = 2 }, reads = true },
  },
}
