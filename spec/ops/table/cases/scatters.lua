-- Reading and writing at positions and under masks.
local inputs = require("spec.ops.table.inputs")

local N, Real, Whole, Mask, Index = inputs.N, inputs.Real, inputs.Whole, inputs.Mask, inputs.Index
local NearOne, WithZeros = inputs.NearOne, inputs.WithZeros

local ALONE = { include_self = false }

return {
  { "nonzero argwhere", { Whole(N, 4), reads = true }, { Mask(2, N, 2), reads = true }, { Whole(), reads = true } },
  { "nonzero", { Mask(N, 4), { as_tuple = true }, reads = true } },
  { "masked_select", { Real(N, 4), Mask(N, 4), reads = true }, { Real(N, 1), Mask(4), reads = true } },
  {
    "masked_scatter masked_scatter_",
    { Real(N, 4), Mask(N, 4), Real(N, 5) },
    { Real(N, 4), Mask(N, 1), Real(N, 4) },
  },
  { "take", { Real(3, 4), Index(12, N, 2) }, { Real(N, 4), Index(4, 2) } },
  {
    "take_along_dim",
    { Real(N, 4), Index(4, N, 2), 2 },
    { Real(N, 4), Index(4, 1, 2), 2 },
    { Real(2, 2), Index(4, N) },
  },
  {
    "index_put index_put_",
    { Real(4, 2), { Index(4, N) }, Real(N, 2), true },
    { Real(N, 4), { Mask(N, 4) }, Real(), reads = true },
  },
  { "fill_diagonal_", { Real(N, 4), 1.5 }, { Real(5, 2), -1, true } },
  { "index_fill index_fill_", { Real(N, 4), 2, Index(4, 2), 1.5 }, { Real(4, 2), 1, Index(2, N), Real() } },
  {
    "scatter_ scatter_add_",
    { Real(N, 4), 2, Index(4, N, 2), Real(N, 3) },
    { Whole(4, 3), 1, Index(4, N, 2), Whole(N, 2) },
  },
  {
    "index_copy_ index_add_",
    { Real(4, 2), 1, Index(4, N), Real(N, 2) },
    { Whole(N, 4), 2, Index(4, 2), Whole(N, 2) },
  },
  { "index_add index_add_", { Real(2, 2), 1, Index(2, N), Real(N, 2), { alpha = -0.5 } } },
  {
    "scatter_reduce",
    { Real(4, 2), 1, Index(3, N, 2), Real(N, 2), "sum", ALONE },
    { Real(4, 3), 1, Index(2, N, 2), Real(N, 2), "mean" },
    { Real(4, 3), 1, Index(2, N, 3), Real(N, 3), "amin", ALONE },
    { Real(4, 3), 1, Index(2, N, 3), NearOne(N, 3), "prod", ALONE },
    { Real(N, 3), 2, Index(2, N, 5), WithZeros(N, 5), "prod" },
    { Whole(N, 3), 2, Index(2, N, 5), Whole(N, 5), "mean", ALONE },
    { Whole(N, 3), 2, Index(2, N, 5), Whole(N, 5), "amax", ALONE },
  },
  { "scatter_reduce scatter_reduce_", { Real(3, 3), 1, Index(2, N, 3), Real(N, 3), "amax" } },
  {
    "index_reduce",
    { Real(3, 2), 1, Index(2, N), Real(N, 2), "amax", ALONE },
    { Real(3, 2), 1, Index(2, N), Real(N, 2), "mean", ALONE },
  },
  { "index_reduce index_reduce_", { Real(N, 3), 2, Index(2, 4), Real(N, 4), "prod" } },
  { "cumsum_ cumprod_", { Real(N, 4), 2 } },
}
