local inputs = require("spec.ops.table.inputs")

local N, Real, Whole, Mask = inputs.N, inputs.Real, inputs.Whole, inputs.Mask

return {
  { "sum mean amax amin var std", { Real(N, 4) }, { Real(N, 4), 2 }, { Real(2, N, 4), { 1, -1 }, { keepdim = true } } },
  { "sum mean amax amin max min argmax argmin norm", { Real() } },
  { "sum mean", { Whole(N, 4), 1, { dtype = "float32" } } },
  { "sum", { Mask(N, 4) }, { Real(N, 4), 1 } },
  { "var std", { Real(N, 4), 2, false }, { Real(N, 4), { dim = 2, correction = 2 } } },
  { "logsumexp", { Real(N, 4), 1 }, { Real(2, N, 4), { 1, 3 }, true } },
  { "norm", { Real(N, 4) }, { Real(N, 4), 1, 2 }, { Real(N, 4), 3, 2, true }, { Real(N, 4), math.huge, 2 } },
  { "max min argmax argmin", { Real(N, 4) }, { Real(N, 4), 2 }, { Real(2, N, 4), 1, true } },
  { "max min", { Real(N, 4), Real(4) } },
  { "any all", { Mask(N, 4) }, { Mask(N, 2), 2, true }, { Whole(N, 4), 1 } },
  { "cumsum softmax log_softmax", { Real(N, 4), 2 }, { Real(2, N, 2), 2 }, { Real(), 1 } },
  { "cumsum", { Mask(N, 4), -1 } },
  { "sort argsort", { Real(N, 4) }, { Real(N, 4), 1, true }, { Whole(N, 9), { dim = 2, stable = true } } },
  { "topk", { Real(N, 5), 2 }, { Real(4, N), 3, 1, false } },
  { "sum_to_size", { Real(2, N, 4), { 1, 4 } } },
  { "matmul mm", { Real(N, 4), Real(4, 2) }, { Real(2, N), Real(N, 2) } },
  { "matmul bmm", { Real(N, 2, 3), Real(N, 3, 2) } },
  { "matmul mv", { Real(N, 4), Real(4) } },
  { "matmul dot", { Real(N), Real(N) } },
  { "matmul", { Real(2, 1, 2, 3), Real(N, 3, 2) }, { Real(3), Real(N, 3, 2) } },
  { "matmul", { Real(N, 1, 1, 32), Real(1, 8, 32, 1) }, { Real(2, N, 2, 3), Real(2, 1, 3, 2) } },
  { "matmul", { Real(2, 1, 3, 2, 3), Real(N, 3, 3, 2) } },
  { "outer", { Real(N), Real(4) } },
}
