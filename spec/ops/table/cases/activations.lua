-- Activations, dropouts and norms, beyond the first few in pointwise.lua and layers.lua.
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local tensors = require("spec.support.tensors")

local N, Real, Positive, Constant = inputs.N, inputs.Real, inputs.Positive, inputs.Constant

return {
  {
    "elu celu selu mish relu6 hardtanh hardsigmoid hardswish hardshrink softshrink tanhshrink rrelu glu",
    { Real(N, 4) },
  },
  { "softsign", { Real(N, 4) }, { Real() } },
  { "elu celu", { Real(2, 3), 0.6, true } },
  { "hardtanh threshold", { Real(N, 4), -0.5, 1.5 } },
  { "hardshrink softshrink", { Real(2, 4), 1.25 } },
  { "glu softmin", { Real(4, N), 1 } },
  { "prelu", { Real(N, 2, 2), Real(2) }, { Real(4), Real(1) } },
  {
    "dropout1d dropout2d alpha_dropout feature_alpha_dropout",
    { Real(N, 2, 2), 0.5, false },
    { Real(N, 2, 2), 1, true },
  },
  { "dropout3d", { Real(N, 2, 1, 2, 2), 1 } },
  {
    "instance_norm",
    { Real(N, 2, 4) },
    { Real(3, 2, 2, 2), Constant(Real(2)), Constant(Positive(2)), Real(2), Real(2), false },
  },
  { "local_response_norm", { Real(N, 4, 2), 3, 0.5 }, { Real(1, 3, 2, 2), 2, 0.3, 0.5, 2 } },
  { "cosine_similarity", { Real(N, 4), Real(N, 4) }, { Real(2, 3), Real(2, 1, 1), -1 } },
  { "pairwise_distance", { Real(N, 4), Real(N, 4) }, { Real(2, 3), Real(3), 1, 0.1, true } },
  {
    "gumbel_softmax",
    function()
      local logits = ddp.tensor({ 0.2, 0.5, 0.3 }):log():expand(4000, 3):clone():requires_grad_()
      local function drawn(options)
        ddp.manual_seed(1)
        local sample = ddp.nn.functional.gumbel_softmax(logits, options)
        return sample, ddp.autograd.grad(sample:select(2, 1):sum(), logits)
      end
      local hard, of_hard = drawn({ tau = 0.5, hard = true })
      local soft, of_soft = drawn({ tau = 0.5 })
      tensors.assert_close(hard:mean(1), { 0.2, 0.5, 0.3 }, 0.1)
      tensors.assert_close(hard, ddp.nn.functional.one_hot(soft:argmax(2), 3):float(), 0)
      tensors.assert_close(of_hard, of_soft)
    end,
  },
}
