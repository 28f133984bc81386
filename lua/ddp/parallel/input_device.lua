--- Moves the arguments of a call to a model's device.
local handle = require("ddp.internal.handle")
local packed = require("ddp.nn.utils.packed_sequence")
local tree = require("ddp.nn.tree")

local input_device = {}

--- The one device of a model's parameters or, lacking those, of its buffers or its last `to`. False if there is none.
---@param root ddp.nn.Record
---@return string|false
function input_device.device_of(root)
  local tensors = tree.tensors(root, "parameter")
  tensors = #tensors > 0 and tensors or tree.tensors(root, "buffer")
  for _, tensor in ipairs(tensors) do
    if tensor.device ~= tensors[1].device then
      return false
    end
  end
  return tensors[1] and tensors[1].device or root.device or false
end

--- A plain table is copied only if something in it moves.
---@param value any
---@param device string
---@param seen table<table, table>?
---@return any
local function moved(value, device, seen)
  if type(value) == "cdata" then
    return handle.is_tensor(value) and value.device ~= device and value:to(device) or value
  elseif packed.is_packed(value) then
    return value.data.device ~= device and value:to(device) or value
  elseif type(value) ~= "table" or getmetatable(value) ~= nil then
    return value
  elseif seen and seen[value] then
    return seen[value]
  end
  local changes
  for key, item in next, value do
    if type(item) == "table" then
      seen = seen or {}
      seen[value] = value
    end
    local new = (type(item) == "table" or type(item) == "cdata") and moved(item, device, seen)
    if new and not rawequal(new, item) then
      changes = changes or {}
      changes[key] = new
    end
  end
  if not changes then
    return value
  end
  for key, item in next, value do
    changes[key] = changes[key] or item
  end
  if seen then
    seen[value] = changes
  end
  return changes
end

---@param device string|false
---@param ... any
---@return any ...
function input_device.move(device, ...)
  local count = select("#", ...)
  if not device or count == 0 then
    return ...
  elseif count == 1 then
    return (moved((...), device))
  end
  local values = { ... }
  for position = 1, count do
    values[position] = moved(values[position], device)
  end
  return unpack(values, 1, count)
end

return input_device
