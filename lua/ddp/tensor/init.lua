--- Gives tensors their fields, methods and arithmetic. Returns the methods, most of which are operators.
--- ddp.autograd adds `backward` and `register_hook`.
local arguments = require("ddp.internal.arguments")
local assignments = require("ddp.tensor.assignments")
local checks = require("ddp.internal.checks")
local dtypes = require("ddp.tensor.dtypes")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local indexing = require("ddp.tensor.indexing")
local lists = require("ddp.tensor.lists")
local names = require("ddp.internal.names")
local operators = require("ddp.internal.operators")
local shapes = require("ddp.internal.shape")

local metamethods = handle.metamethods

---@param subject string
---@param tensor any
---@return any
local function describe(subject, tensor)
  if not handle.is_tensor(tensor) then
    checks(subject):tensor("input", tensor)
  end
  return handle.describe(tensor)
end

--- Reads a list in a tensor's description: whole, or one entry.
---@param subject string
---@param list any
---@param ndim integer
---@param dim any
---@return any
local function per_dimension(subject, list, ndim, dim)
  if type(dim) == "table" then
    dim = arguments.parse(subject, { "dim" }, dim)
  end
  if type(dim) == "nil" then
    local entries = {}
    for index = 1, ndim do
      entries[index] = tonumber(list[index - 1])
    end
    return shapes.from(entries)
  elseif dim == 0 then
    errors.raise("%s: dim is 0, but dimensions and indices count from 1", subject)
  elseif type(dim) ~= "number" or dim % 1 ~= 0 or math.abs(dim) > ndim then
    errors.raise("%s: dimension %s is out of range for a tensor of %d dimensions", subject, errors.describe(dim), ndim)
  end
  return tonumber(list[dim > 0 and dim - 1 or ndim + dim])
end

---@type table<string, any>
local methods = operators.methods

methods.item, methods.tolist, methods.new_tensor = lists.item, lists.tolist, lists.new_tensor
methods.index_put, methods.index_put_, methods.fill_diagonal_ =
  assignments.index_put, assignments.index_put_, assignments.fill_diagonal_

--- The shape, or the size of one dimension.
---@param tensor ddp.Tensor
---@param dim integer?
---@return any
function methods.size(tensor, dim)
  local info = describe("size", tensor)
  return per_dimension("size", info.shape, info.ndim, dim)
end

--- How many elements apart neighbours lie in memory, in every dimension or in one.
---@param tensor ddp.Tensor
---@param dim integer?
---@return any
function methods.stride(tensor, dim)
  local info = describe("stride", tensor)
  return per_dimension("stride", info.stride, info.ndim, dim)
end

--- The number of dimensions.
---@param tensor ddp.Tensor
---@return integer
function methods.dim(tensor)
  return describe("dim", tensor).ndim
end

--- The number of elements.
---@param tensor ddp.Tensor
---@return integer
function methods.numel(tensor)
  return tonumber(describe("numel", tensor).numel) --[[@as integer]]
end

--- Whether it is row-major in memory.
---@param tensor ddp.Tensor
---@return boolean
function methods.is_contiguous(tensor)
  return describe("is_contiguous", tensor).is_contiguous
end

local REAL = { float32 = true, float64 = true, bfloat16 = true, float16 = true }

--- Whether its dtype is one of the four floats.
---@param tensor ddp.Tensor
---@return boolean
function methods.is_floating_point(tensor)
  return REAL[ffi.string(describe("is_floating_point", tensor).dtype)] or false
end

--- The number of bytes in one element.
---@param tensor ddp.Tensor
---@return integer
function methods.element_size(tensor)
  return (tonumber(ffi.string(describe("element_size", tensor).dtype):match("%d+")) or 8) / 8
end

--- type(input, dtype?, non_blocking = false): converts to a dtype; without one, returns the tensor's own.
---@param ... any
---@return any
function methods.type(...)
  local tensor, dtype = arguments.parse("type", { "input", "dtype", "non_blocking" }, ...)
  local check = checks("type")
  check:tensor("input", tensor)
  if type(dtype) == "nil" then
    return tensor.dtype
  end
  return operators.to(tensor, check:that("dtype", dtype, dtypes.NAMES[dtype] == dtype, 'a dtype such as "float32"'))
end

--- The same as to("bool").
---@param tensor ddp.Tensor
---@return ddp.Tensor
function methods.bool(tensor)
  return operators.to(tensor, "bool")
end

--- where(input, condition, other): the same as ddp.where(condition, input, other), as in PyTorch.
---@param tensor ddp.Tensor
---@param ... any
---@return ddp.Tensor
function methods.where(tensor, ...)
  local condition, other = arguments.parse("where", { "condition", "other" }, ...)
  return operators.where(condition, tensor, other)
end

--- equal(input, other): whether both have the same shape and elements.
---@param ... any
---@return boolean
function methods.equal(...)
  local tensor, other = arguments.parse("equal", { "input", "other" }, ...)
  local check = checks("equal")
  local shape, other_shape = check:tensor("input", tensor).shape, check:tensor("other", other).shape
  return table.concat(shape, ",") == table.concat(other_shape, ",") and tensor:eq(other):all():item()
end

--- allclose(input, other, rtol = 1e-5, atol = 1e-8, equal_nan = false): whether |input - other| <= atol + rtol *
--- |other| everywhere.
---@param ... any
---@return boolean
function methods.allclose(...)
  local a, b, rtol, atol, equal_nan =
    arguments.parse("allclose", { "input", "other", "rtol", "atol", "equal_nan" }, ...)
  local check = checks("allclose")
  a, b = check:tensor("input", a):detach(), check:tensor("other", b):detach()
  rtol, atol = check:number("rtol", rtol, 0, math.huge, 1e-5), check:number("atol", atol, 0, math.huge, 1e-8)
  equal_nan = check:boolean("equal_nan", equal_nan, false)
  local shape = a:eq(b).shape
  a, b = a:expand(shape):flatten(), b:expand(shape):flatten()
  -- The steps are in float64, so they take a block at a time.
  local count = a:numel()
  local length = math.max(2 ^ 14, math.ceil(count / 16))
  for first = 1, count, length do
    local size = math.min(length, count - first + 1)
    local x, y = a:narrow(1, first, size):double(), b:narrow(1, first, size):double()
    local is_close = (x - y):abs():le(y:abs() * rtol + atol):logical_and(y:isfinite()):logical_or(x:eq(y))
    if not (equal_nan and is_close:logical_or(x:isnan():logical_and(y:isnan())) or is_close):all():item() then
      return false
    end
  end
  return true
end

local getters = handle.getters
getters.shape, getters.ndim, getters.grad, getters.data =
  methods.size, methods.dim, operators._get_grad, operators.detach

function getters.split_dim(tensor)
  local dim = handle.describe(tensor).split_dim
  return dim > 0 and dim or nil
end

function getters.T(tensor)
  local dims = {}
  for dim = 1, tensor:dim() do
    dims[dim] = -dim
  end
  return operators.permute(tensor, dims)
end

function getters.mT(tensor)
  checks("mT"):that("the shape", tensor.shape, tensor:dim() >= 2, "that of a matrix, or of a batch of them")
  return operators.transpose(tensor, -2, -1)
end

function getters.is_cuda(tensor)
  return tensor.device:find("^cuda") ~= nil
end

local READERS = {
  dtype = ffi.string,
  device = ffi.string,
  id = tonumber,
  version = tonumber,
  requires_grad = false,
  is_leaf = false,
  is_parameter = false,
  is_sparse = false,
}
for name, read in pairs(READERS) do
  getters[name] = function(tensor)
    local value = handle.describe(tensor)[name]
    return read and read(value) or value
  end
end

function metamethods.index(tensor, key)
  if type(key) ~= "string" then
    return indexing.read(tensor, key)
  end
  local getter = getters[key]
  if getter then
    return getter(tensor)
  end
  local method = methods[key]
  if not method then
    names.refuse("x:", key)
  end
  return method
end

names.offer("x:", methods)
names.offer("x.", getters)

local SETTERS = { grad = "_set_grad", requires_grad = "requires_grad_", data = "_set_data_" }

function metamethods.newindex(tensor, key, value)
  if type(key) ~= "string" then
    indexing.write(tensor, key, value)
  elseif SETTERS[key] then
    operators[SETTERS[key]](tensor, value)
  else
    errors.raise("a tensor's field %s cannot be assigned; only grad, requires_grad and data can", key)
  end
end

for name in ("add sub mul div pow"):gmatch("%S+") do
  metamethods[name] = operators[name]
end

function metamethods.mod(first, second)
  return operators.remainder(first, second)
end

function metamethods.unm(tensor)
  return operators.neg(tensor)
end

function metamethods.eq(first, second)
  return handle.is_tensor(first) and handle.is_tensor(second) and first.impl == second.impl
end

function metamethods.lt()
  errors.raise("tensors cannot be compared with < or >; use x:lt(y), or x:item() for a single value")
end
metamethods.le = metamethods.lt

function metamethods.len(tensor)
  return methods.size(tensor, 1)
end

function metamethods.concat(first, second)
  return tostring(first) .. tostring(second)
end

function metamethods.tostring(tensor)
  return tensor.impl == nil and "a freed tensor" or require("ddp.tensor.format")(tensor)
end

return methods
