--- The Lua side of a tensor: a struct that holds one reference, and gives it up when it is collected.
--- ddp.tensor fills in its getters and metamethods.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local native = require("ddp.internal.native")
local nursery = require("ddp.internal.nursery")

local C = native.C

--- An array of numbers on a device. It takes `+ - * / % ^`, and indices that count from 1: `x[i]`, `x[mask]` and
--- `x[{ i, { first, last }, {} }]`. Comparisons are methods, as in `x:lt(y)`.
---@class ddp.Tensor
---@field impl ffi.cdata*
---@field dtype string such as "float32", "bfloat16", "int64" or "bool"
---@field device string "cpu", "cuda:N" or "meta"
---@field shape integer[] the size of each dimension
---@field ndim integer the number of dimensions
---@field T ddp.Tensor a view with the dimensions reversed
---@field mT ddp.Tensor a view with the last two dimensions swapped
---@field is_cuda boolean whether it is on a GPU
---@field grad ddp.Tensor? what backward has added up; it can be assigned
---@field requires_grad boolean whether it gets a gradient; it can be assigned
---@field data ddp.Tensor the same memory, outside the graph; it can be assigned
---@field is_leaf boolean whether no recorded operator made it
---@field is_parameter boolean whether nn.Parameter made it
---@field is_sparse boolean whether it holds only some of its rows
---@field split_dim integer? the dimension whose positions are spread over the ranks, if one is
---@field id integer tells tensors apart
---@field version integer grows with each change in place
---@field [string] any
---@field [integer|table|ddp.Tensor] any
---@operator add(ddp.Tensor|number): ddp.Tensor
---@operator sub(ddp.Tensor|number): ddp.Tensor
---@operator mul(ddp.Tensor|number): ddp.Tensor
---@operator div(ddp.Tensor|number): ddp.Tensor
---@operator mod(ddp.Tensor|number): ddp.Tensor
---@operator pow(ddp.Tensor|number): ddp.Tensor
---@operator unm: ddp.Tensor

local handle = {}

--- The readers of a tensor's fields, by name.
---@type table<string, fun(tensor: ddp.Tensor): any>
handle.getters = {}

--- Metamethods by name. A metatype is fixed once it is made, so it goes through this table.
---@type table<string, function>
local metamethods = {}
handle.metamethods = metamethods

handle.free = nursery.free

local metatable = {}
for name in ("index newindex add sub mul div mod pow unm eq lt le len concat tostring"):gmatch("%S+") do
  -- Compiled apart, since the JIT tells functions of one prototype from each other only at a cost.
  local source = ("local metamethods = ... return function(a, b, c) return metamethods.%s(a, b, c) end"):format(name)
  metatable["__" .. name] = assert(loadstring(source, errors.library_chunk("handle")))(metamethods)
end

function metatable.__ipairs()
  errors.raise("a tensor is not a list; loop with `for i = 1, #x do` and x[i], or use x:tolist()")
end
metatable.__pairs = metatable.__ipairs

-- LuaJIT's own messages show this name. Its traces would keep a struct of up to 16 bytes as a constant, for ever.
ffi.cdef("struct tensor { ddp_tensor *impl; void *_padding1, *_padding2; };")

---@type any
local Handle = ffi.metatype("struct tensor", metatable)

--- The set that new handles join, inside ddp.scope.
---@type table<ddp.Tensor, boolean>?
local made

---@param set table<ddp.Tensor, boolean>?
---@return table<ddp.Tensor, boolean>? # the set until now
function handle.collect_into(set)
  local previous = made
  made = set
  return previous
end

handle.scope_roots = setmetatable({}, { __mode = "k" })

--- Keeps ddp.scope from freeing the tensors in a table, or in a function's upvalues, at any depth.
---@generic T
---@param root T
---@return T
function handle.keep(root)
  handle.scope_roots[root] = true
  return root
end

--- Takes over one reference.
---@param pointer ffi.cdata*
---@return ddp.Tensor
function handle.wrap(pointer)
  local tensor = Handle(pointer)
  nursery.add(tensor)
  if made then
    made[tensor] = true
  end
  return tensor
end

---@param pointer ffi.cdata*
---@return ddp.Tensor?
function handle.wrap_optional(pointer)
  return pointer ~= nil and handle.wrap(pointer) or nil
end

--- Whether any value is a tensor.
---@param value any
---@return boolean
function handle.is_tensor(value)
  return ffi.istype(Handle, value)
end

function errors.describe_cdata(value)
  return handle.is_tensor(value) and "a tensor" or tostring(value)
end

--- The engine's tensor. Keep the handle alive while the pointer is in use.
---@param tensor ddp.Tensor
---@return ffi.cdata*
function handle.pointer(tensor)
  ---@type any
  local pointer = tensor.impl
  if pointer == nil then
    errors.raise(
      "this tensor has been freed by ddp.scope; to keep it, return it from the scope or store it in a module"
    )
  end
  return pointer
end

---@type any
local info = ffi.new("ddp_tensor_info")

--- Returns a ddp_tensor_info that lasts until the next call.
---@param tensor ddp.Tensor
---@return any
function handle.describe(tensor)
  C.ddp_tensor_describe(handle.pointer(tensor), info)
  return info
end

return handle
