--- Runs the catalogue's cases with a large N, for what small tensors cannot show.
local catalogue = require("spec.ops.table.catalogue")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")

local large = {}

-- A prime, so that the repeats do not line up with any row; but matrices that must be symmetric repeat whole.
local PERIODS = { usual = 251, linalg_cholesky = 252 }

-- These give a Lua value for each element or row, or refuse many.
local LEFT_OUT = { item = true, tolist = true, unbind = true }

local function count_of(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

--- Whether an error is that of a factorisation, which takes no 16-bit matrices.
function large.refuses_16_bits(problem)
  return tostring(problem):find("must be float32 or float64, not b?float16") ~= nil
end

--- The tensors in nested lists.
function large.tensors_in(value, found)
  found = found or {}
  if ddp.is_tensor(value) then
    found[#found + 1] = value
  elseif type(value) == "table" then
    for _, item in pairs(value) do
      large.tensors_in(item, found)
    end
  end
  return found
end

--- The N at which the largest tensor of a case has at least so many elements, or nil if none grows with N.
local function size_for(case, elements)
  local size, largest = 1, 0
  while largest < elements and size <= elements do
    size = size * 2
    inputs.realise(case, size, function(_, shape)
      largest = math.max(largest, count_of(shape))
    end, 0)
  end
  return largest >= elements and size or nil
end

--- Calls `visit(name, number, case, size)` for each case whose tensors grow with N.
function large.each_case(elements, visit)
  for _, name in ipairs(catalogue.names) do
    for number, case in ipairs(catalogue.cases[name]) do
      local size = type(case) == "table" and not LEFT_OUT[name] and size_for(case, elements)
      if size then
        visit(name, number, case, size)
      end
    end
  end
end

--- Returns a function that runs the case once, its inputs, and the leaves that they are copies of.
--- `convert` is given each tensor of reals.
function large.prepare(name, case, size, convert)
  local leaves = {}
  local given = inputs.realise(case, size, function(kind, shape, elements)
    local count = count_of(shape)
    local period = inputs.tensor(kind == "sparse" and "constant" or kind, { #elements }, elements, "float32")
    local tensor = period:tile(math.ceil(count / #elements)):narrow(1, 1, count):reshape(shape):clone()
    tensor = tensor:is_floating_point() and convert(tensor) or tensor
    if kind == "sparse" then
      local values = tensor:is_floating_point() and tensor or tensor:float()
      return ddp.sparse_coo_tensor(ddp.ones(1, shape[1], { dtype = "int64" }), values, { 2, shape[2] })
    elseif kind == "real" and tensor:is_floating_point() then
      leaves[#leaves + 1] = tensor:requires_grad_()
      return tensor:clone()
    end
    return tensor
  end, PERIODS[name] or PERIODS.usual)
  return function()
    return large.tensors_in({ catalogue.find(name)(unpack(given)) })
  end,
    large.tensors_in(given),
    leaves
end

--- The gradients of the first result that has any, whose own gradient is `seed(result)`.
function large.gradients(results, leaves, seed)
  for _, result in ipairs(results) do
    if result.requires_grad then
      return large.tensors_in({
        ddp.autograd.grad(result, leaves, { grad_outputs = seed(result), allow_unused = true }),
      })
    end
  end
  return {}
end

return large
