local inputs = require("spec.ops.table.inputs")

local N, Real, Positive, Fraction = inputs.N, inputs.Real, inputs.Positive, inputs.Fraction
local Index, Mask, Constant = inputs.Index, inputs.Mask, inputs.Constant

local mean, variance, class_weights = Constant(Real(2)), Constant(Positive(2)), Constant(Positive(4))

return {
  { "linear", { Real(N, 4), Real(2, 4), Real(2) }, { Real(2, N, 3), Real(2, 3) } },
  {
    "conv1d",
    { Real(N, 2, 5), Real(3, 2, 2), Real(3), 2, 1 },
    { Real(2, 5), Real(2, 1, 3), { padding = "same", groups = 2 } },
  },
  {
    "conv2d",
    { Real(N, 2, 3, 4), Real(2, 2, 2, 3), Real(2), { padding = 1 } },
    { Real(1, 2, 5, 4), Real(4, 1, 2, 2), { stride = { 2, 1 }, dilation = 2, groups = 2 } },
  },
  {
    "conv_transpose2d",
    { Real(N, 2, 2, 2), Real(2, 1, 3, 2), Real(1) },
    { Real(1, 2, 2, 3), Real(2, 2, 2, 2), { stride = 2, padding = 1, output_padding = 1, groups = 2, dilation = 2 } },
  },
  { "max_pool2d avg_pool2d", { Real(N, 1, 4, 4), 2 }, { Real(2, 5, 4), { 3, 2 }, 2, 1, { ceil_mode = true } } },
  { "max_pool2d", { Real(1, 2, 4, 4), 2, 1, { dilation = 2, return_indices = true } } },
  { "avg_pool2d", { Real(1, 3, 3), 2, 1, 1, false, false }, { Real(1, 3, 3), 2, { divisor_override = 3 } } },
  { "adaptive_avg_pool2d", { Real(N, 1, 5, 3), { 3, 2 } }, { Real(2, 2, 3), 1 } },
  {
    "interpolate",
    { Real(N, 1, 2, 3), { scale_factor = 2 } },
    { Real(N, 1, 2, 3), { size = { 3, 5 }, mode = "bilinear" } },
    { Real(1, 1, 3, 3), { size = { 4, 2 }, mode = "bicubic", align_corners = true } },
    { Real(1, 2, 5), { size = 3, mode = "area" } },
  },
  {
    "pad",
    { Real(N, 3), { 1, 2 }, { value = 1.5 } },
    { Real(2, 3), { -1, 1, 1, 0 } },
    { Real(N, 1, 4), { 2, 1 }, "reflect" },
    { Real(N, 2, 3), { 1, 2 }, "replicate" },
    { Real(1, 2, 3), { 2, 1 }, "circular" },
  },
  {
    "batch_norm",
    { Real(N, 2, 2, 2), mean, variance, Real(2), Real(2), true },
    { Real(N, 2), mean, variance, Real(2), Real(2) },
  },
  { "layer_norm", { Real(N, 4), { 4 }, Real(4), Real(4) }, { Real(2, 2, 3), { 2, 3 } } },
  { "rms_norm", { Real(N, 4), { 4 }, Real(4), 1e-3 } },
  { "group_norm", { Real(N, 4, 2), 2, Real(4), Real(4) } },
  { "normalize", { Real(N, 4) }, { Real(4, N), 1, 1 } },
  { "embedding", { Index(4, N, 2), Real(4, 2) }, { Index(4, 5), Constant(Real(4, 2)), { max_norm = 1 } } },
  {
    "embedding_bag",
    { Index(4, N, 2), Real(4, 2) },
    { Index(4, 3, 2), Real(4, 2), { mode = "max", padding_idx = 2 } },
    { Index(4, 2, 3), Real(4, 2), { mode = "sum", per_sample_weights = Real(2, 3) } },
  },
  { "one_hot", { Index(4, N, 2), 5 }, { Index(4, 5), reads = true } },
  {
    "scaled_dot_product_attention",
    { Real(N, 1, 2, 3), Real(N, 1, 3, 3), Real(N, 1, 3, 2) },
    { Real(1, 3, 2), Real(1, 3, 2), Real(1, 3, 2), { is_causal = true, scale = 0.3 } },
    { Real(2, N, 2), Real(2, 4, 2), Real(2, 4, 2), Mask(N, 4) },
    { Real(1, 2, 2, 2), Real(1, 1, 3, 2), Real(1, 1, 3, 2), Real(2, 3), { enable_gqa = true } },
  },
  {
    "cross_entropy nll_loss",
    { Real(N, 4), Index(4, N) },
    { Real(N, 4), Index(4, N), class_weights, { ignore_index = 1 } },
    { Real(N, 4, 2), Index(4, N, 2), { reduction = "none" } },
  },
  {
    "cross_entropy",
    { Real(N, 4), Index(4, N), class_weights, { label_smoothing = 0.1, reduction = "sum" } },
    { Real(3, 4), Fraction(3, 4) },
  },
  {
    "mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits",
    { Real(N, 2), Fraction(N, 2) },
    { Real(N, 2), Fraction(N, 2), { reduction = "none" } },
    { Real(), Fraction(), { reduction = "sum" } },
  },
  { "smooth_l1_loss", { Real(N, 2), Real(N, 2), { beta = 0.5 } } },
  { "binary_cross_entropy_with_logits", { Real(N, 2), Fraction(N, 2), variance, { pos_weight = variance } } },
  { "dropout", { Real(N, 4), 0.5, false }, { Real(N, 4), 1 } },
}
