--- Methods that assign to the elements which a key or a mask picks.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local indexing = require("ddp.tensor.indexing")
local operators = require("ddp.internal.operators")

local assignments = {}

---@param subject string
---@param ... any
---@return ddp.Tensor input
---@return ddp.Tensor[] indices
---@return ddp.Tensor values
---@return boolean accumulate
local function put_arguments(subject, ...)
  local input, indices, values, accumulate =
    arguments.parse(subject, { "input", "indices", "values", "accumulate" }, ...)
  local check = checks(subject)
  check:tensor("input", input)
  check:that("indices", indices, type(indices) == "table" and #indices > 0, "a list of tensors")
  for position = 1, table.maxn(indices) do
    check:tensor(("indices[%d]"):format(position), indices[position])
  end
  local dtype = check:tensor("values", values).dtype
  check:that("the dtype of values", dtype, dtype == input.dtype, "the input's, " .. input.dtype)
  return input, indices, values:to(input.device), check:boolean("accumulate", accumulate, false)
end

--- index_put_(input, indices, values, accumulate = false): the same as x[indices] = values, for a list of tensors. With
--- accumulate it adds instead, once for each time that a place is picked.
---@param ... any
---@return ddp.Tensor
function assignments.index_put_(...)
  local input, indices, values, accumulate = put_arguments("index_put_", ...)
  indexing.write(input, indices, values, accumulate)
  return input
end

--- index_put(input, indices, values, accumulate = false): index_put_ on a copy.
---@param ... any
---@return ddp.Tensor
function assignments.index_put(...)
  local input, indices, values, accumulate = put_arguments("index_put", ...)
  local copy = input:clone()
  indexing.write(copy, indices, values, accumulate)
  return copy
end

--- fill_diagonal_(input, fill_value, wrap = false): fills the elements whose positions are equal in all dimensions.
--- With wrap, the diagonal of a tall matrix starts again after a gap of one row.
---@param ... any
---@return ddp.Tensor
function assignments.fill_diagonal_(...)
  local input, value, wrap = arguments.parse("fill_diagonal_", { "input", "fill_value", "wrap" }, ...)
  local check = checks("fill_diagonal_")
  local shape = check:tensor("input", input).shape
  local is_valid = #shape == 2 or #shape > 2 and math.min(unpack(shape)) == math.max(unpack(shape))
  check:that("the shape", shape, is_valid, "that of a matrix, or of more dimensions of one size")
  check:that("fill_value", value, type(value) == "number" or type(value) == "boolean", "a number")
  local columns = operators.arange(0, shape[#shape] - 1, 1, "int64", input.device)
  local rows = operators.arange(0, shape[1] - 1, 1, "int64", input.device):unsqueeze(2)
  local mask = columns:eq(check:boolean("wrap", wrap, false) and rows % (#columns + 1) or rows)
  local plane = mask
  for _ = 3, #shape do
    mask = mask:unsqueeze(-1):logical_and(plane)
  end
  return (input:masked_fill_(mask, value))
end

return assignments
