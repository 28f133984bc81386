--- Sends samples, which may hold tensors, to all ranks.
local buffer = require("string.buffer")
local ddp = require("ddp")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local host_collectives = require("ddp.dist.host_collectives")
local memory = require("ddp.internal.memory")

local C = require("ddp.internal.native").C

local transfer = {}

local MAX_DEPTH = 32
local PLAIN = { boolean = true, number = true, string = true }

---@type any, any
local data, size = ffi.new("void *[1]"), ffi.new("int64_t[1]")

--- Holds a tensor while its memory is in use.
local in_use = {}

--- Calls `fn(argument, pointer, bytes)` on a tensor's elements. They are its own if it is contiguous and on the CPU.
---@param tensor ddp.Tensor
---@param fn function
---@param argument any
---@return any
function transfer.with_memory(tensor, fn, argument)
  in_use.tensor = tensor:detach():cpu():contiguous()
  memory.call_retrying(C.ddp_tensor_memory, handle.pointer(in_use.tensor), data, size)
  local result = fn(argument, data[0], size[0])
  in_use.tensor = nil
  return result
end

---@param _ nil
---@param pointer ffi.cdata*
---@param bytes integer
---@return string
local function read(_, pointer, bytes)
  return ffi.string(pointer, bytes)
end

---@param text string
---@param pointer ffi.cdata*
---@param bytes integer
local function write(text, pointer, bytes)
  ffi.copy(pointer, text, bytes)
end

--- A copy in which each tensor is a table with the key `true`; or nil, if no copy could stand for the value.
---@param value any
---@param depth integer
---@return any
local function packed(value, depth)
  if PLAIN[type(value)] then
    return value
  elseif handle.is_tensor(value) and not (value.requires_grad or value.is_sparse) then
    local device = value.device == "cpu" and "cpu" or "cuda"
    return { [true] = transfer.with_memory(value, read), dtype = value.dtype, shape = value.shape, device = device }
  elseif type(value) ~= "table" or getmetatable(value) ~= nil or depth > MAX_DEPTH then
    return nil
  end
  local copy = {}
  for key, item in next, value do
    copy[key] = packed(item, depth + 1)
    if copy[key] == nil or not (type(key) == "number" or type(key) == "string") then
      return nil
    end
  end
  return copy
end

---@param value any
---@return any
local function unpacked(value)
  if type(value) ~= "table" then
    return value
  elseif value[true] then
    local tensor = ddp.empty(value.shape, { dtype = value.dtype, device = "cpu" })
    transfer.with_memory(tensor, write, value[true])
    return tensor:to(value.device)
  end
  for key, item in next, value do
    value[key] = unpacked(item)
  end
  return value
end

--- A collective: all ranks' lists as one, rank 0's first. It is nil on all if one holds what cannot be sent, such as a
--- function or an object.
---@param list any[]
---@return any[]?
function transfer.gather(list)
  local own, all = packed(list, 1), {}
  for _, text in ipairs(host_collectives.gather_texts("global batch", own and buffer.encode(own) or "")) do
    if text == "" then
      return nil
    end
    local part = unpacked(buffer.decode(text))
    table.move(part, 1, #part, #all + 1, all)
  end
  return all
end

return transfer
