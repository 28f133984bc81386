--- Cases for the decompositions whose vectors have arbitrary signs, so that PyTorch's numbers cannot judge them.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local decompositions = {}

local function assert_orthonormal_columns(x)
  local products = x.mT:matmul(x)
  tensors.assert_close(products, ddp.eye(x:size(-1), { dtype = x.dtype }):expand_as(products), 1e-12)
end

local function assert_derivatives(fn, x)
  if x:numel() > 0 then
    ddp.testing.gradcheck(fn, { x:requires_grad_() }, { second_order = true, atol = 1e-6, rtol = 1e-5 })
  end
end

function decompositions.eigh()
  ddp.manual_seed(1)
  for _, shape in ipairs({ { 2, 3, 3 }, { 1, 1 }, { 0, 2, 2 }, { 2, 0, 0 } }) do
    local x = ddp.randn(shape, { dtype = "float64" })
    local symmetric = x + x.mT
    for triangle, given in pairs({ L = symmetric:tril(), U = symmetric:triu() }) do
      local values, vectors = ddp.linalg.eigh(given, triangle)
      assert_orthonormal_columns(vectors)
      tensors.assert_close((vectors * values:unsqueeze(-2)):matmul(vectors.mT), symmetric, 1e-12)
      assert(values:equal((values:sort(-1))))
    end
    assert_derivatives(function()
      local values, vectors = ddp.linalg.eigh(x + x.mT)
      return values, vectors:square()
    end, x)
  end
end

function decompositions.svd()
  ddp.manual_seed(1)
  for _, shape in ipairs({ { 2, 3, 2 }, { 2, 4 }, { 2, 2 }, { 0, 2, 3 }, { 2, 0 } }) do
    local x = ddp.randn(shape, { dtype = "float64" })
    local rows, columns = x:size(-2), x:size(-1)
    local count = math.min(rows, columns)
    for _, is_full in ipairs({ true, false }) do
      local u, values, vh = ddp.linalg.svd(x, is_full)
      assert(u:size(-1) == (is_full and rows or count) and vh:size(-2) == (is_full and columns or count))
      assert_orthonormal_columns(u)
      assert_orthonormal_columns(vh.mT)
      tensors.assert_close((u:narrow(-1, 1, count) * values:unsqueeze(-2)):matmul(vh:narrow(-2, 1, count)), x, 1e-12)
      assert(values:equal((values:sort(-1, true))))
    end
    assert_derivatives(function()
      local u, values, vh = ddp.linalg.svd(x, false)
      return u:square(), values, vh:square(), u:matmul(vh)
    end, x)
  end
end

return decompositions
