--- Describes the tensors of a case as plain numbers, so that PyTorch and every dtype and device get the same.
local ddp = require("ddp")

local inputs = {}

--- Stands for a size that is 3, and 0 in the empty variant of the case.
inputs.N = "N"

local Input = {}

local function describer(kind, element)
  return function(...)
    return setmetatable({ kind = kind, element = element, shape = { ... } }, Input)
  end
end

--- From -1 to 1, exact in float32, and never on the kink of a function such as relu or round.
local function wave(position, phase)
  return (math.floor(math.sin(position * 1.7 + phase * 0.9) * 2048) + 0.5) / 2048
end

inputs.Real = describer("real", function(position, phase)
  return 2 * wave(position, phase)
end)
inputs.Positive = describer("real", function(position, phase)
  return 1.25 + wave(position, phase)
end)
inputs.Fraction = describer("real", function(position, phase)
  return 0.5 + wave(position, phase) / 4
end)
inputs.Whole = describer("int64", function(position, phase)
  return math.floor(3 * wave(position, phase))
end)
inputs.AboveOne = describer("real", function(position, phase)
  return 2.25 + wave(position, phase)
end)
inputs.Nonzero = describer("int64", function(position, phase)
  return 2 * math.floor(2 * wave(position, phase)) + 1
end)
inputs.Count = describer("int64", function(position, phase)
  return (position + phase) % 3
end)
inputs.Mask = describer("bool", function(position, phase)
  return (position + phase) % 3 ~= 0
end)

--- A long product of these stays in range.
inputs.NearOne = describer("real", function(position, phase)
  return 1 + wave(position, phase) / 64
end)

--- A row of five has no zero, one or two.
inputs.WithZeros = describer("real", function(position, phase)
  return ({ [7] = 0, [11] = 0, [13] = 0 })[position % 15] or 2 * wave(position, phase)
end)

--- Sorted, in steps of a half from -1.5, with the first value twice.
inputs.Rising = describer("constant", function(position)
  return math.max(position, 2) / 2 - 2.5
end)

--- Matrices far from singular, whose factorisation exchanges rows. Those of Real have a rank of about 2.
function inputs.Matrix(...)
  return describer("real", function(position, phase, shape)
    local columns = shape[#shape]
    local row, column = math.floor((position - 1) / columns) % shape[#shape - 1], (position - 1) % columns
    return wave(position ^ 2, phase) / 2 + (column == (row + 1) % columns and 2 + row or 0)
  end)(...)
end

--- Symmetric positive-definite matrices of up to 3 rows.
function inputs.Definite(...)
  return describer("real", function(position, phase, shape)
    local size = shape[#shape]
    local matrix, row, column =
      math.floor((position - 1) / size ^ 2), math.floor((position - 1) / size) % size, (position - 1) % size
    return wave(row * column + row + column + 10 * matrix, phase) / 2 + (row == column and 2 + row or 0)
  end)(...)
end

inputs.Sign = describer("constant", function(position, phase)
  return (position + phase) % 3 == 0 and -1 or 1
end)

--- Whole numbers from `least` to `most`, which PyTorch gets as they are.
function inputs.Between(least, most, ...)
  return describer("int64", function(position)
    return most - position % (most - least + 1)
  end)(...)
end

--- Infinities and NaN among ordinary numbers.
inputs.Special = describer("constant", function(position)
  return ({ 0 / 0, 1.5, math.huge, 0, -math.huge, -2.5 })[position % 6 + 1]
end)

--- Positions from 1 to `limit`. They repeat only after `limit` of them.
function inputs.Index(limit, ...)
  return describer("index", function(position, phase)
    return (phase - position) % limit + 1
  end)(...)
end

--- Reals that get no gradient.
function inputs.Constant(input)
  input.kind = "constant"
  return input
end

--- A sparse matrix of 2 rows, with this many entries of this width.
function inputs.Sparse(entries, width)
  return describer("sparse", wave)(entries, width)
end

function inputs.is_input(value)
  return getmetatable(value) == Input
end

--- Copies a case's arguments, with `size` for N and `make(kind, shape, elements)` for each tensor. With
--- `most_elements`, it lists no more than those.
function inputs.realise(case, size, make, most_elements)
  local phase = 0
  local function copy(value)
    if inputs.is_input(value) then
      local shape, count, elements = copy(value.shape), 1, {}
      phase = phase + 1
      for _, length in ipairs(shape) do
        count = count * length
      end
      for position = 1, math.min(count, most_elements or count) do
        elements[position] = value.element(position, phase, shape)
      end
      return make(value.kind, shape, elements)
    elseif type(value) == "table" then
      local copied = {}
      for position = 1, table.maxn(value) do
        copied[position] = copy(value[position])
      end
      local names = {}
      for name in pairs(value) do
        names[#names + 1] = type(name) == "string" and name or nil
      end
      table.sort(names)
      for _, name in ipairs(names) do
        copied[name] = copy(value[name])
      end
      return copied
    end
    return value == inputs.N and size or value
  end
  return copy({ unpack(case, 1, table.maxn(case)) })
end

-- Compiled, its recursion now and then gives two tensors one phase.
jit.off(inputs.realise, true)

local DTYPES = { int64 = "int64", index = "int64", bool = "bool" }

--- The tensor for what `realise` hands to its `make`. `dtype` is that of reals.
function inputs.tensor(kind, shape, elements, dtype, device)
  local tensor = ddp.tensor(elements, { dtype = DTYPES[kind] or dtype, device = device }):reshape(shape):clone()
  if kind ~= "sparse" then
    return tensor
  end
  local rows = {}
  for entry = 1, shape[1] do
    rows[entry] = entry % 2 + 1
  end
  rows = ddp.tensor(rows, { dtype = "int64", device = device }):unsqueeze(1)
  return ddp.sparse_coo_tensor(rows, tensor, { 2, shape[2] })
end

return inputs
