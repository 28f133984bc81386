--- ddp.tensordot, as an einsum. It is written in Lua because an operator cannot take a list of lists.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")

local check = checks("tensordot")

--- The dimensions of each tensor that are summed over, counted from 1.
---@param tensors ddp.Tensor[]
---@param dims any
---@return integer[][]
local function paired_dims(tensors, dims)
  local lists = { {}, {} }
  if type(dims) ~= "table" then
    local count, most = check:integer("dims", dims, 0, 2), math.min(tensors[1]:dim(), tensors[2]:dim())
    check:that("dims", count, count <= most, "at most " .. most)
    for position = 1, count do
      lists[1][position], lists[2][position] = tensors[1]:dim() - count + position, position
    end
    return lists
  end
  local are_lists = #dims == 2 and type(dims[1]) == "table" and type(dims[2]) == "table" and #dims[1] == #dims[2]
  check:that("dims", dims, are_lists, "a count, or two lists of as many dimensions")
  for side, tensor in ipairs(tensors) do
    local seen = {}
    for position, given in ipairs(dims[side]) do
      local name = ("dims[%d][%d]"):format(side, position)
      local dim = check:dimension(name, given) + (given < 0 and tensor:dim() + 1 or 0)
      local is_valid = dim >= 1 and dim <= tensor:dim() and not seen[dim]
      check:that(name, given, is_valid, ("one of the %d dimensions, and listed once"):format(tensor:dim()))
      lists[side][position], seen[dim] = dim, true
    end
  end
  return lists
end

---@param ... any
---@return ddp.Tensor
return function(...)
  local a, b, dims = arguments.parse("tensordot", { "a", "b", "dims" }, ...)
  local summed = paired_dims({ check:tensor("a", a), check:tensor("b", b) }, dims)
  local first, second = {}, {}
  for dim = 1, a:dim() do
    first[dim] = ("abcdefgh"):sub(dim, dim)
  end
  for dim = 1, b:dim() do
    second[dim] = ("ijklmnop"):sub(dim, dim)
  end
  for position, dim in ipairs(summed[1]) do
    local other = summed[2][position]
    local size, other_size = a:size(dim), b:size(other)
    if size ~= other_size and size ~= 1 and other_size ~= 1 then
      errors.raise(
        "tensordot: dimension %d of a has size %d, but dimension %d of b has %d",
        dim,
        size,
        other,
        other_size
      )
    end
    second[other] = first[dim]
  end
  return operators.einsum(table.concat(first) .. "," .. table.concat(second), a, b)
end
