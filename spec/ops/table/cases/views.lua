local assert = require("luassert")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")

local N, Real, Whole, Count = inputs.N, inputs.Real, inputs.Whole, inputs.Count

local function takes_the_dtype_of_its_input()
  local x = ddp.zeros(1, { dtype = "int32" })
  local empty, listed = x:new_empty(0, 2), x:new_tensor({ 1, 2 })
  assert.same({ { 0, 2 }, "int32", x.device }, { empty.shape, empty.dtype, empty.device })
  assert.same({ { 1, 2 }, "int32", x.device }, { listed:tolist(), listed.dtype, listed.device })
end

local function names_or_converts_the_dtype()
  assert.same({ "float32", "int64" }, { ddp.ones(1):type(), ddp.ones(1):type(ddp.long).dtype })
end

return {
  { "ravel", { Real(N, 4) }, { Real() } },
  { "unflatten", { Real(N, 6), 2, { 2, -1 } }, { Real(N, 2), 1, { N, 1 } } },
  { "atleast_1d atleast_2d atleast_3d", { Real() }, { Real(N) }, { Real(N, 2) } },
  { "movedim", { Real(N, 2, 4), 1, -1 }, { Real(N, 2, 4), { 3, 1 }, { 1, 2 } } },
  { "tensor_split", { Real(N, 5), 3, 2 }, { Real(N, 2), 2 }, { Real(N, 5), { 2, -1, 9 }, 2 } },
  { "diagonal", { Real(N, 4) }, { Real(4, N), -1 }, { Real(N, 3, 4), 1, 3, 2 }, { Real(2, 2), 5 } },
  { "diag_embed", { Real(N, 2) }, { Real(N, 2), -1, 3, 1 } },
  { "diag", { Real(N, 4), 1 }, { Real(3), -1 } },
  { "diagflat", { Real(2, 2), 1 }, { Real(0, N) } },
  { "trace", { Real(N, 4) }, { Whole(3, 3) } },
  { "unfold", { Real(N, 7), 2, 3, 2 }, { Real(N, 5), 2, 2, 3 }, { Real(5, 2), 1, 4, 1 }, { Real(), 1, 1, 1 } },
  {
    "as_strided",
    { Real(N, 4), { N, 2 }, { 4, 3 }, row_major = true },
    { Real(3, 4), { 3, 2, 3, 2 }, { 2, 0, 1, 1 }, 1, row_major = true },
  },
  {
    "repeat_interleave",
    { Real(N, 2), 2 },
    { Real(N, 2), 3, 1 },
    { Real(N, 4), Count(4), 2, reads = true },
    { Real(N, 2), Count(N), 1, reads = true },
  },
  { "rot90", { Real(N, 2) }, { Real(N, 2), 2 }, { Real(N, 2, 4), -1, { 3, 2 } }, { Real(N, 2), 4 } },
  { "flipud fliplr", { Real(N, 2) } },
  { "hstack vstack dstack column_stack", { { Real(N), Real(N) } }, { { Real(N, 2), Real(N, 2) } } },
  { "meshgrid", { Real(N), Real(2), Real(), { indexing = "xy" } }, { { Real(N), Real(2) }, { indexing = "ij" } } },
  { "cartesian_prod", { Real(N), Real(2) } },
  { "broadcast_tensors", { Real(N, 1), Real(2), Whole() } },
  { "block_diag", { Real(N, 2), Real(2), Real() } },
  { "squeeze_", { Real(1, N, 1) }, { Real(N, 1), 2 } },
  { "unsqueeze_", { Real(N, 2), 2 } },
  { "transpose_", { Real(N, 2, 4), 1, -1 } },
  { "t_", { Real(N, 2) } },
  { "detach_", { Real(N, 2), flat = true } },

  { "hann_window hamming_window blackman_window bartlett_window kaiser_window", { N }, { 6, false }, { 1 } },
  { "kaiser_window", { 7, true, 2.5 } },
  { "logspace", { -1, 2, N }, { 0, 3, 4, 2 } },
  { "tril_indices triu_indices", { N, 4 }, { 4, N, -1 }, { 2, 3, 5 } },
  { "scalar_tensor", { N } },
  { "as_tensor", { Real(N, 2) }, { Whole(N), { dtype = "int32" } } },
  { "element_size", { Whole(N) } },
  { "new_empty new_tensor", takes_the_dtype_of_its_input },
  { "type", names_or_converts_the_dtype },
}
