--- cuSOLVER and cuBLAS's batched factorisations. Vectors whose sign is free are compared through products without one.
local ddp = require("ddp")
local inputs = require("ddp.tools.doctor.self_test.inputs")
local linalg = require("ddp.linalg")

local normal = inputs.normal

--- Larger matrices are factorised one by one.
local LARGEST_BATCHED = 256

--- Near a matrix with this diagonal, so that it is well conditioned and its eigenvalues lie apart.
---@param shape integer[]
---@param step number between the diagonal's entries, from 2 on
---@return ddp.doctor.Input
local function near_diagonal(shape, step)
  local rows, columns = shape[#shape - 1], shape[#shape]
  return function()
    local diagonal = ddp.eye(rows, columns, { device = "cpu" }) * (ddp.arange(columns, { device = "cpu" }) * step + 2)
    return normal(shape, 0.2 / math.sqrt(rows))() + diagonal
  end
end

---@param add ddp.doctor.Add
return function(add)
  local options = { precisions = "float32 float64", slack = 10 }
  local large = LARGEST_BATCHED + 1
  add("LU of a batch", { near_diagonal({ 3, 9, 9 }, 0.1), normal({ 3, 9, 4 }) }, function(a, b)
    local shuffled = a:roll(2, 2) -- So that rows are exchanged.
    return linalg.solve(shuffled, b), linalg.inv(shuffled), linalg.slogdet(shuffled)
  end, options)
  add("Cholesky and triangles of a batch", { near_diagonal({ 3, 9, 9 }, 0.1), normal({ 3, 9, 4 }) }, function(a, b)
    return linalg.cholesky(a + a.mT),
      linalg.solve_triangular(a, b, true),
      linalg.solve_triangular(a, b, false, true, true)
  end, options)
  add("one large matrix", { near_diagonal({ large, large }, 0), normal({ large, 2 }) }, function(a, b)
    return linalg.solve(a:roll(2, 1), b), linalg.solve_triangular(linalg.cholesky(a + a.mT), b, false)
  end, { precisions = options.precisions, slack = options.slack, gradients = false })
  add("QR", { near_diagonal({ 2, 13, 7 }, 0.1) }, function(a)
    local q, r = linalg.qr(a)
    local signs = r:diagonal(0, -2, -1):sign():detach()
    return q * signs:unsqueeze(-2), r * signs:unsqueeze(-1)
  end, options)
  add("eigh", { near_diagonal({ 2, 9, 9 }, 1) }, function(a)
    local values, vectors = linalg.eigh(a + a.mT)
    return values, vectors:square(), linalg.eigvalsh(a + a.mT)
  end, options)
  add("SVD", { near_diagonal({ 2, 13, 7 }, 1) }, function(a)
    local u, values, vh = linalg.svd(a, false)
    return values, u:matmul(vh), vh:square(), linalg.svdvals(a.mT)
  end, options)
end
