local assert = require("luassert")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local tensors = require("spec.support.tensors")

local N, Real, Positive, Whole = inputs.N, inputs.Real, inputs.Positive, inputs.Whole
local Constant, Index, Sparse = inputs.Constant, inputs.Index, inputs.Sparse

local function leaves_memory_unwritten()
  local like = ddp.empty_like(ddp.empty(2, 3, { dtype = "int32" }):t())
  assert.same({ { 3, 2 }, "int32", { 0, 2 } }, { like.shape, like.dtype, ddp.empty_like(ddp.empty(0, 2)).shape })
end

local function sets_the_default_device()
  local before = ddp.get_default_device()
  ddp.set_default_device("cpu")
  local found = { ddp.get_default_device(), ddp.zeros(1).device }
  ddp.set_default_device(before)
  assert.same({ "cpu", "cpu", before }, { found[1], found[2], ddp.zeros(1).device })
end

local function moves_to_a_gpu()
  local x = ddp.tensor({ { 1, 2 }, { 3, 4 } }, { device = "cpu", requires_grad = true })
  if not ddp.cuda.is_available() then
    tensors.assert_raises(function()
      x:cuda()
    end, "cuda")
    return
  end
  local moved = x:t():cuda()
  moved:square():sum():backward()
  assert.same({ "cuda:0", { { 1, 3 }, { 2, 4 } } }, { moved.device, moved:tolist() })
  assert.same({ "cpu", { { 2, 4 }, { 6, 8 } } }, { x.grad.device, x.grad:tolist() })
end

local function steers_backward()
  local x = ddp.tensor({ 1, 2 }):requires_grad_()
  x:register_hook(function(grad)
    return grad * 10
  end)
  x:square():backward(ddp.tensor({ 1, -1 }))
  assert.same({ 20, -40 }, x.grad:tolist())
  assert.is_false(x:requires_grad_(false):square().requires_grad)
end

return {
  { "zeros ones", { { N, 2 } }, { {}, { dtype = "int32" } } },
  { "full", { { N, 2 }, 1.5 }, { { 2 }, 7, { dtype = "uint8" } } },
  { "zeros_like ones_like", { Real(N, 2) }, { Whole(N), { dtype = "bool" } } },
  { "full_like", { Real(N, 2), 1.5 } },
  { "new_zeros new_ones", { Real(2), { N, 2 } } },
  { "new_full", { Whole(2), { N, 2 }, 7 } },
  { "arange", { N }, { 0.5, 2, 0.25 }, { 5, -1, -2 } },
  { "linspace", { -1, 2, N }, { 2, 3, 1 } },
  { "eye", { N }, { 2, N } },
  { "tensor", { { { 1.5, N }, { 3, 4 } } }, { 2, { dtype = "int64" } }, { {} } },
  { "empty empty_like", leaves_memory_unwritten },
  { "clone contiguous double to_dense", { Real(N, 4) }, { Whole() } },
  { "float half bfloat16", { Constant(Real(N, 4)) }, { Whole(N) } },
  { "long int bool", { Real(N, 4) } },
  { "byte", { Positive(N, 4) } },
  { "detach", { Real(N, 4), flat = true } },
  { "to", { Real(N, 4), "float64" }, { Real(N, 4), "int32" } },
  { "type_as", { Whole(N, 4), Real(2) }, { Real(N, 4), Real() } },
  { "cpu", { Real(N, 4), reads = true } },
  { "cuda", moves_to_a_gpu },
  { "set_default_device get_default_device", sets_the_default_device },
  { "backward register_hook requires_grad_", steers_backward },
  { "size dim numel is_floating_point", { Real(N, 4) }, { Whole() } },
  { "is_contiguous stride", { Real(N, 4), row_major = true } },
  { "item", { Real(1, 1), reads = true }, { Real(N), reads = true } },
  { "tolist", { Real(N, 2), reads = true } },
  { "equal allclose", { Real(N), Real(N), reads = true }, { Index(1, 2), Index(1, 2), reads = true } },
  { "sparse_coo_tensor", { Index(2, 1, N), Constant(Real(N, 2)), { 2, 2 }, reads = true } },
  { "to_dense is_coalesced", { Sparse(N, 4) } },
  { "coalesce indices values _indices _values", { Sparse(N, 4), reads = true } },
}
