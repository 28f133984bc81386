--- Functions of any number of tensors, which may be given one by one or as a list.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")
local second_results = require("ddp.internal.second_results")
local shapes = require("ddp.internal.shape")

local combinations = {}

---@param subject string
---@param given any[]
---@param count integer
---@return ddp.Tensor[]
local function tensors_in(subject, given, count)
  if count == 1 and type(given[1]) == "table" then
    given, count = given[1], table.maxn(given[1])
  end
  second_results.check_list(subject, given)
  local check = checks(subject)
  for position = 1, math.max(count, 1) do
    check:tensor("tensor " .. position, given[position])
  end
  return { unpack(given, 1, count) }
end

--- Views of vectors, each along a dimension of its own, and repeated over those of the others.
---@param subject string
---@param vectors ddp.Tensor[]
---@param dim_of fun(position: integer): integer
---@return ddp.Tensor[]
local function grids_of(subject, vectors, dim_of)
  local shape, grids = {}, {}
  for position, vector in ipairs(vectors) do
    if vector:dim() > 1 or vector.dtype ~= vectors[1].dtype or vector.device ~= vectors[1].device then
      local message = "%s: it takes vectors of one dtype and device, but tensor %d is %s %s on %s"
      errors.raise(message, subject, position, vector.dtype, vector.shape, vector.device)
    end
    shape[dim_of(position)] = vector:numel()
  end
  for position, vector in ipairs(vectors) do
    local grid = vector:flatten()
    for dim = 1, #vectors do
      grid = dim == dim_of(position) and grid or grid:unsqueeze(dim)
    end
    grids[position] = grid:expand(shape)
  end
  return grids
end

--- meshgrid(tensors..., indexing = "ij"): returns a view for each vector, which runs along a dimension of its own and
--- repeats over the others. "xy" swaps the first two dimensions.
---@param ... any
---@return ddp.Tensor ...
function combinations.meshgrid(...)
  local given, count, indexing = { ... }, select("#", ...), nil
  if count > 1 and arguments.is_keywords(given[count]) then
    indexing, given[count], count = arguments.parse("meshgrid", { "indexing" }, given[count]), nil, count - 1
  end
  local vectors = tensors_in("meshgrid", given, count)
  local swaps = checks("meshgrid"):choice("indexing", indexing, { "ij", "xy" }, "ij") == "xy" and #vectors > 1
  return unpack(grids_of("meshgrid", vectors, function(position)
    return swaps and position <= 2 and 3 - position or position
  end))
end

--- cartesian_prod(tensors...): a row for each way to take one element from each vector.
---@param ... any
---@return ddp.Tensor
function combinations.cartesian_prod(...)
  local grids = grids_of("cartesian_prod", tensors_in("cartesian_prod", { ... }, select("#", ...)), tonumber)
  return #grids == 1 and grids[1] or operators.stack(grids, -1):flatten(1, -2)
end

---@param subject string
---@param list integer[][]
---@return integer[]
local function common_shape(subject, list)
  local ndim, common = 0, {}
  for _, shape in ipairs(list) do
    ndim = math.max(ndim, #shape)
  end
  for dim = 1, ndim do
    common[dim] = 1
    for position, shape in ipairs(list) do
      local size = dim > ndim - #shape and shape[dim - ndim + #shape] or 1
      if size ~= 1 and common[dim] ~= 1 and size ~= common[dim] then
        local text = table.concat(shape, ", ")
        errors.raise("%s: shape %d is {%s}, which cannot be broadcast with those before it", subject, position, text)
      end
      common[dim] = size == 1 and common[dim] or size
    end
  end
  return shapes.from(common)
end

--- broadcast_shapes(shapes...): the shape that all of them broadcast to.
---@param ... integer[]
---@return integer[]
function combinations.broadcast_shapes(...)
  local list, check = { ... }, checks("broadcast_shapes")
  for position = 1, select("#", ...) do
    local shape = list[position]
    list[position] = check:integers("shape " .. position, shape, type(shape) == "table" and #shape or 1, 0)
  end
  return common_shape("broadcast_shapes", list)
end

--- broadcast_tensors(tensors...): returns a view of each, with the shape that all of them broadcast to.
---@param ... any
---@return ddp.Tensor ...
function combinations.broadcast_tensors(...)
  local tensors, list = tensors_in("broadcast_tensors", { ... }, select("#", ...)), {}
  for position, tensor in ipairs(tensors) do
    list[position] = tensor.shape
  end
  local shape = common_shape("broadcast_tensors", list)
  for position, tensor in ipairs(tensors) do
    tensors[position] = tensor:expand(shape)
  end
  return unpack(tensors)
end

--- block_diag(tensors...): a matrix with these matrices along its diagonal, and zeros elsewhere.
---@param ... any
---@return ddp.Tensor
function combinations.block_diag(...)
  local blocks, columns, before = tensors_in("block_diag", { ... }, select("#", ...)), 0, 0
  for position, block in ipairs(blocks) do
    checks("block_diag"):that("the shape of tensor " .. position, block.shape, block:dim() <= 2, "that of a matrix")
    blocks[position] = operators.atleast_2d(block)
    columns = columns + blocks[position]:size(2)
  end
  for position, block in ipairs(blocks) do
    blocks[position] = operators.pad(block, { before, columns - before - block:size(2) })
    before = before + block:size(2)
  end
  return operators.cat(blocks)
end

return combinations
