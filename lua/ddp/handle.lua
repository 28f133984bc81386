--- The Lua side of a tensor: a struct that holds one reference, and gives it up when it is collected.
--- ddp.tensor fills in its behaviour.
local errors = require("ddp.errors")
local ffi = require("ffi")
local native = require("ddp.native")

local C = native.C

--- Operators are methods, so any name may be one.
---@class ddp.Tensor
---@field impl ffi.cdata* the engine's tensor
---@field dtype string
---@field device string
---@field shape integer[]
---@field grad ddp.Tensor?
---@field requires_grad boolean
---@field [string] any
---@field [integer|table|ddp.Tensor] any
---@operator add(ddp.Tensor|number): ddp.Tensor
---@operator sub(ddp.Tensor|number): ddp.Tensor
---@operator mul(ddp.Tensor|number): ddp.Tensor
---@operator div(ddp.Tensor|number): ddp.Tensor
---@operator pow(ddp.Tensor|number): ddp.Tensor
---@operator unm: ddp.Tensor

local handle = {}

--- Metamethods by name. A metatype is fixed once it is made, so it goes through this table.
---@type table<string, function>
local behaviour = {}
handle.behaviour = behaviour

local metatable = {
  __gc = function(self)
    C.ddp_tensor_release(self.impl)
    self.impl = nil
  end,
}
for name in ("index newindex add sub mul div pow unm eq lt le len concat tostring"):gmatch("%S+") do
  -- Compiled apart, since the JIT tells functions of one prototype from each other only at a cost.
  local source = ("local behaviour = ... return function(a, b, c) return behaviour.%s(a, b, c) end"):format(name)
  metatable["__" .. name] = assert(loadstring(source, errors.library_chunk("handle")))(behaviour)
end

---@type any
local Handle = ffi.metatype("struct { ddp_tensor *impl; }", metatable)

--- Takes over one reference.
---@param pointer ffi.cdata*
---@return ddp.Tensor
function handle.wrap(pointer)
  return Handle(pointer)
end

---@param pointer ffi.cdata*
---@return ddp.Tensor?
function handle.wrap_optional(pointer)
  return pointer ~= nil and handle.wrap(pointer) or nil
end

---@param value any
---@return boolean
function handle.is_tensor(value)
  return ffi.istype(Handle, value)
end

--- The engine's tensor. Keep the handle alive while the pointer is in use.
---@param tensor ddp.Tensor
---@return ffi.cdata*
function handle.pointer(tensor)
  local pointer = tensor.impl
  if pointer == nil then
    errors.raise("this tensor has been freed")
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
