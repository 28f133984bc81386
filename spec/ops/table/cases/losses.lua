-- Losses, beyond the first few in layers.lua.
local assert = require("luassert")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")

local N, Real, Positive, Fraction = inputs.N, inputs.Real, inputs.Positive, inputs.Fraction
local Index, Between, Sign, Constant = inputs.Index, inputs.Between, inputs.Sign, inputs.Constant

local unreduced = { reduction = "none" }

return {
  { "huber_loss", { Real(N, 2), Real(N, 2) }, { Real(2, 2), Real(2, 2), { delta = 0.5, reduction = "none" } } },
  {
    "binary_cross_entropy multilabel_soft_margin_loss",
    { Fraction(N, 2), Fraction(N, 2) },
    { Fraction(2, 2), Fraction(2, 2), Constant(Positive(2)), unreduced },
  },
  {
    "kl_div",
    { Real(N, 2, 2), Fraction(N, 2, 2), { reduction = "batchmean" } },
    { Real(2, 2), Real(2, 2), { log_target = true } },
  },
  {
    "linear_cross_entropy",
    { Real(N, 2), Real(4, 2), Index(4, N), { reduction = "sum" } },
    { Real(3, 2), Real(4, 2), Index(4, 3), { label_smoothing = 0.25 } },
    { Real(3, 2), Real(4, 2), Index(4, 3), unreduced },
    { Real(3, 2), Real(4, 2), Fraction(3, 4) },
  },
  { "soft_margin_loss hinge_embedding_loss", { Real(N, 2), Sign(N, 2) } },
  { "poisson_nll_loss", { Real(N, 2), Positive(N, 2) }, { Positive(2, 2), Positive(2, 2), false, true, unreduced } },
  {
    "gaussian_nll_loss",
    { Real(N, 2), Real(N, 2), Positive(N) },
    { Real(2, 2), Real(2, 2), Positive(2, 2), true, { reduction = "sum" } },
  },
  { "margin_ranking_loss", { Real(N), Real(N), Sign(N), 0.5 } },
  { "cosine_embedding_loss", { Real(N, 4), Real(N, 4), Sign(N), -0.5 } },
  {
    "triplet_margin_loss",
    { Real(N, 4), Real(N, 4), Real(N, 4), 3 },
    { Real(2, 3), Real(2, 3), Real(2, 3), 2, 1, { swap = true, reduction = "none" } },
  },
  {
    "multi_margin_loss",
    { Real(N, 4), Index(4, N), { reduction = "sum" } },
    { Real(3, 4), Index(4, 3), 2, 0.5, Constant(Positive(4)), unreduced },
  },
  {
    "ctc_loss",
    function() -- PyTorch refuses an empty batch.
      local targets = ddp.ones(0, 2, { dtype = "int64" })
      assert.equal(0, ddp.nn.functional.ctc_loss(ddp.ones(4, 0, 3), targets, {}, {}, 1, "sum"):item())
    end,
    { Real(4, 3, 4), Index(3, 3, 2), Between(3, 4, 3), Between(0, 2, 3), 4 },
    {
      Real(3, 2, 2),
      Index(1, 2, 2),
      Between(2, 3, 2),
      Between(2, 2, 2),
      2,
      { reduction = "none", zero_infinity = true },
    },
    { Real(4, 2, 3), Index(2, 3), { 4, 3 }, { 1, 2 }, 3, { reduction = "sum" }, reads = true },
  },
}
