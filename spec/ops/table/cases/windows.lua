-- Convolutions, poolings and resampling, beyond the first few in layers.lua.
local assert = require("luassert")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")

local N, Real, Positive, Index = inputs.N, inputs.Real, inputs.Positive, inputs.Index

local with_indices = { return_indices = true }

return {
  {
    "conv3d",
    { Real(N, 1, 3, 2, 3), Real(2, 1, 2, 2, 2), Real(2), { padding = "same" } },
    {
      Real(2, 4, 2, 3),
      Real(2, 1, 2, 1, 2),
      { stride = { 2, 1, 1 }, dilation = { 2, 1, 2 }, padding = { 1, 0, 0 }, groups = 2 },
    },
  },
  { "conv_transpose1d", { Real(N, 2, 3), Real(2, 2, 3), Real(4), 2, 1, 1, 2 } },
  {
    "conv_transpose3d",
    { Real(N, 1, 2, 1, 2), Real(1, 2, 2, 2, 1), Real(2) },
    {
      Real(2, 2, 2, 1),
      Real(2, 2, 3, 1, 2),
      { stride = 2, padding = { 1, 0, 0 }, output_padding = 1, groups = 2, dilation = { 2, 1, 1 } },
    },
  },
  { "max_pool1d avg_pool1d", { Real(N, 2, 6), 3, 2, 1, { ceil_mode = true } } },
  { "max_pool1d", { Real(2, 5), 2, 1, { dilation = 2, return_indices = true } } },
  { "max_pool3d avg_pool3d", { Real(N, 1, 4, 3, 3), { 3, 2, 2 }, 2, 1, { ceil_mode = true } } },
  { "max_pool3d", { Real(2, 4, 3, 3), 2, 1, { dilation = { 2, 1, 1 }, return_indices = true } } },
  { "avg_pool3d", { Real(1, 3, 3, 3), 2, 2, 1, false, false }, { Real(1, 3, 2, 2), 2, 1, { divisor_override = 3 } } },
  { "adaptive_avg_pool1d", { Real(N, 2, 5), 3 } },
  { "adaptive_avg_pool3d", { Real(N, 1, 3, 2, 3), { 2, 3, 1 } } },
  { "adaptive_max_pool1d", { Real(N, 2, 5), 3, with_indices } },
  { "adaptive_max_pool2d", { Real(N, 1, 5, 3), { 3, 2 }, with_indices }, { Real(2, 4, 2), { 2, 1 }, with_indices } },
  { "adaptive_max_pool3d", { Real(N, 1, 3, 2, 3), { 2, 3, 2 }, with_indices } },
  { "max_unpool1d", { Real(N, 2, 3), Index(7, N, 2, 3), 2, { output_size = { 7 } } } },
  { "max_unpool2d", { Real(N, 1, 2, 2), Index(9, N, 1, 2, 2), 3, 2, 1 } },
  { "max_unpool3d", { Real(N, 1, 1, 2, 1), Index(16, N, 1, 1, 2, 1), 2 } },
  { "lp_pool1d", { Positive(N, 2, 5), 3, 2 } },
  { "lp_pool2d", { Real(N, 1, 3, 4), 2, { 2, 3 }, 1 } },
  { "lp_pool3d", { Real(N, 1, 2, 2, 3), 2, 2, 2, true } },
  { "F.unfold", { Real(N, 2, 3, 3), 2, 1, 0, { 1, 2 } }, { Real(1, 4, 3), { 2, 3 }, { 2, 1 }, 1, 2 } },
  { "fold", { Real(N, 4, 4), 3, 2 }, { Real(6, 4), { 4, 3 }, { 2, 3 }, { 2, 1 }, 1, 2 } },
  { "pixel_shuffle", { Real(N, 8, 1, 2), 2 } },
  { "pixel_unshuffle", { Real(3, 1, 2, 4), 2 }, { Real(N, 1, 2, 2), 1 } },
  { "channel_shuffle", { Real(N, 6, 2), 2 } },
  {
    "pad",
    { Real(N, 1, 3, 7), { 5, 2, 2, 1 }, "reflect" },
    { Real(1, 1, 2, 2, 2), { 1, 0, 5, 1, 2, 1 }, "replicate" },
    { Real(1, 1, 3, 6), { 1, 5, 2, 0 }, "circular" },
    { Real(1, 2, 4), { -1, 3 }, "reflect" },
  },
  {
    "interpolate",
    { Real(1, 1, 7, 5), { size = { 2, 3 }, mode = "bilinear", antialias = true } },
    { Real(1, 1, 9, 2), { size = { 2, 3 }, mode = "bicubic", antialias = true } },
    { Real(1, 1, 3, 2, 3), { size = 2, mode = "area" } },
  },
  {
    "grid_sample",
    { Real(N, 2, 3, 4), Real(N, 2, 2, 2) },
    { Real(1, 1, 3, 4), Real(1, 3, 2, 2), "bilinear", "reflection", true },
    { Real(2, 1, 3, 2), Real(2, 2, 2, 2), "nearest", "border" },
    { Real(1, 2, 3, 4), Real(1, 2, 2, 2), "bicubic", "reflection" },
    { Real(1, 1, 2, 3, 2), Real(1, 2, 3, 2, 3) },
  },
  {
    "affine_grid",
    function() -- PyTorch refuses an empty batch.
      assert.same({ 0, 2, 3, 2 }, ddp.nn.functional.affine_grid(ddp.ones(0, 2, 3), { 0, 1, 2, 3 }).shape)
    end,
    { Real(3, 2, 3), { 3, 1, 2, 3 } },
    { Real(1, 3, 4), { 1, 1, 2, 1, 3 }, true },
  },
}
