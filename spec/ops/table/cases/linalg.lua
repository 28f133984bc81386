local decompositions = require("spec.ops.table.decompositions")
local inputs = require("spec.ops.table.inputs")

local N, Real, Whole = inputs.N, inputs.Real, inputs.Whole
local Matrix, Definite = inputs.Matrix, inputs.Definite
local HUGE = math.huge

return {
  {
    "einsum",
    { "bij,bjk->bik", { Real(N, 2, 3), Real(N, 3, 2) } },
    { "ji,jk", { Real(N, 2), Real(N, 4) } },
    { "bi, bi -> b", { Real(N, 4), Real(N, 4) } },
    { "bi,oij,bj->bo", { Real(N, 2), Real(2, 2, 3), Real(N, 3) } },
    { "...qd,...kd->k...q", { Real(N, 1, 2, 2), Real(2, 3, 2) } },
    { "ibi,jb->jb", { Real(2, N, 2), Real(2, 1) } },
    { "i,j,", { Real(N), Real(2), Real() } },
    { "ij,jk->k", { Whole(N, 2), Whole(2, 3) } },
    { "ij,jk", { Real(2, 3), Real(2, 3) } },
  },
  { "tensordot", { Real(N, 2, 3), Real(2, 3, 2) }, { Real(2, N, 3), Real(3, 2), { { -1, 1 }, { 1, 2 } } } },
  { "addmm", { Real(2), Real(N, 3), Real(3, 2) }, { Real(N, 2), Real(N, 3), Real(3, 2), { beta = 0, alpha = 2 } } },
  { "addmm", { Whole(2), Whole(N, 3), Whole(3, 2), { beta = 2 } }, { Real(2, 2), Real(1, 3), Real(3, 2) } },
  { "addmv", { Real(N), Real(N, 2), Real(2), { beta = 0.5 } } },
  { "addr", { Real(2), Real(N), Real(2), { alpha = 0.5 } } },
  { "baddbmm addbmm", { Real(2, 1), Real(N, 2, 3), Real(N, 3, 2), { beta = 0.5, alpha = -2 } } },
  { "inner", { Real(N, 3), Real(2, 2, 3) }, { Real(), Real(2) } },
  { "kron", { Real(N, 2), Real(2, 2) }, { Real(2), Real(2, 2) } },
  { "cross linalg_cross", { Real(N, 3), Real(1, 3), { dim = -1 } } },
  { "cross", { Real(2, 3, 3), Real(2, 3, 3) } },
  { "linalg_vecdot", { Real(N, 3), Real(3) } },
  { "linalg_multi_dot", { { Real(N, 2), Real(2, 4), Real(4) } }, { { Real(2), Real(2, 3), Real(3, 2) } } },
  {
    "cdist",
    { Matrix(N, 2), Real(2, 4, 2) },
    { Matrix(N, 2, 2), Real(3, 2), { compute_mode = "use_mm_for_euclid_dist" } },
    { Matrix(N, 2), Real(2, 2), 1 },
    { Matrix(N, 2), Real(2, 2), 1.5 },
    { Matrix(N, 2), Real(2, 2), HUGE },
    { Matrix(2, 2), Real(2, 2), 0 },
  },

  { "linalg_inv linalg_det linalg_slogdet", { Matrix(N, 3, 3) }, { Matrix(N, N) }, { Matrix(2, 3) } },
  { "inverse det slogdet", { Matrix(N, 2, 2) } },
  { "logdet", { Definite(N, 2, 2) } },
  {
    "linalg_solve",
    { Matrix(N, 2, 2), Real(N, 2) },
    { Matrix(3, 3), Real(N, 3, 2) },
    { Matrix(N, 1, 2, 2), Real(2, 1, 2), { left = false } },
  },
  {
    "linalg_solve_triangular",
    { Definite(N, 2, 2), Real(2, 3), { upper = true } },
    { Definite(3, 3), Real(N, 3), { upper = false, left = false, unitriangular = true } },
  },
  -- As in PyTorch, the gradient is for a symmetric input, which finite differences do not keep: see linalg_spec.lua.
  { "linalg_cholesky linalg_eigvalsh", { Definite(N, 3, 3), flat = true } },
  { "linalg_cholesky", { Definite(2, 2), { upper = true }, flat = true } },
  { "linalg_eigvalsh", { Matrix(3, 3), "U", flat = true } },
  { "cholesky_solve", { Real(N, 2, 1), Definite(N, 2, 2) }, { Real(2, 2), Definite(2, 2), true } },
  { "cholesky_inverse", { Definite(N, 2, 2) } },
  { "linalg_lu", { Matrix(N, 3, 3) }, { Matrix(2, 3, 2) }, { Matrix(2, N) } },
  { "linalg_qr", { Matrix(N, 3, 2) }, { Matrix(2, 3), "complete" }, { Matrix(2, 2), "r" } },
  { "linalg_eigh", decompositions.eigh },
  { "linalg_svd", decompositions.svd },
  { "linalg_svdvals linalg_pinv linalg_matrix_rank", { Matrix(N, 3, 2) }, { Matrix(2, N) } },
  { "pinverse", { Matrix(N, 2, 3) } },
  {
    "linalg_pinv linalg_matrix_rank",
    { Definite(2, 2), { hermitian = true } },
    { Real(4, 3), { rtol = 0.01 }, flat = true },
  },
  { "linalg_lstsq", { Matrix(3, 2), Real(3, 2), flat = true }, { Matrix(N, 2, 3), Real(N, 2), flat = true } },
  { "linalg_matrix_power", { Matrix(N, 2, 2), 5 }, { Matrix(2, 2), -2 }, { Real(2, 2), 0 } },
  { "matrix_power", { Real(N, 2, 2), 1 } },
  { "linalg_matrix_exp matrix_exp", { Real(N, 2, 2), reads = true } },

  { "linalg_vector_norm linalg_norm", { Real(N, 2, 2) }, { Real(N, 3), 3, 2, true } },
  { "linalg_matrix_norm", { Real(N, 2, 3) }, { Matrix(N, 2, 3), "nuc" }, { Matrix(2, 3), -2 }, { Matrix(N, 2), 1 } },
  { "linalg_matrix_norm linalg_norm", { Matrix(2, N, 3), HUGE, { 3, 1 }, true }, { Matrix(2, 3), 2 } },
  { "linalg_cond", { Matrix(N, 2, 3) }, { Matrix(2, 2), "fro" } },
}
