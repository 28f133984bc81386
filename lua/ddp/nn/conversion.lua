--- Moves a model to another device or dtype.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")

local conversion = {}

---@param value any
---@return boolean
local function is_device(value)
  return value == "cpu" or value == "meta" or (type(value) == "string" and value:find("^cuda") ~= nil)
end

---@param check ddp.Checks
---@param device any
---@return string
function conversion.checked_device(check, device)
  return check:that("device", device, is_device(device), '"cpu", "cuda", "cuda:N" or "meta"')
end

--- Reads (device, dtype), (dtype) or (tensor).
---@param ... any
---@return string? device
---@return string? dtype
function conversion.parse(...)
  local device, dtype = arguments.parse("to", { "device", "dtype" }, ...)
  if ddp.is_tensor(device) then
    device, dtype = device.device, dtype or device.dtype
  elseif not is_device(device) and (dtype == nil or is_device(dtype)) then
    device, dtype = dtype, device
  end
  local check = checks("to")
  if device ~= nil then
    conversion.checked_device(check, device)
  end
  if dtype ~= nil then
    check:choice("a module's dtype", dtype, { "float32", "float64", "bfloat16", "float16" })
  end
  return device, dtype
end

---@param tensor ddp.Tensor
---@param device string?
---@param dtype string?
---@return ddp.Tensor
local function converted(tensor, device, dtype)
  tensor = dtype and tensor.dtype:find("float") and tensor:to(dtype) or tensor
  return device and tensor:to(device) or tensor
end

---@param dtype string?
---@return string?
function conversion.at_least_float32(dtype)
  return (dtype == "bfloat16" or dtype == "float16") and "float32" or dtype
end

--- Raises if a parameter or a buffer of the model has no values.
---@param subject string
---@param root ddp.nn.Record
function conversion.refuse_meta(subject, root)
  for _, kind in ipairs({ "parameter", "buffer" }) do
    local tensors, names = tree.tensors(root, kind)
    for position, tensor in ipairs(tensors) do
      if tensor.device == "meta" then
        local message = "%s: %s is on meta and has no values; first call to_empty(device), or "
          .. "load_state_dict(state, { assign = true })"
        errors.raise(message, subject, names[position])
      end
    end
  end
end

---@param root ddp.nn.Record
---@param device string
---@param recurse boolean
function conversion.to_empty(root, device, recurse)
  registry.conversions = registry.conversions + 1
  local is_done = {}
  tree.traverse(root, function(record, _, members)
    for _, member in ipairs((recurse or record == root) and members or {}) do
      if member.kind ~= "module" and not is_done[member.value.id] then
        member.value.grad, is_done[member.value.id] = nil, true
        operators._set_data_(member.value, ddp.empty_like(member.value, { device = device }))
      end
    end
    record.device = (recurse or record == root) and device or record.device
  end)
end

---@param root ddp.nn.Record
---@param device string?
---@param dtype string?
function conversion.convert(root, device, dtype)
  if device and device ~= "meta" then
    conversion.refuse_meta("to", root)
  end
  registry.conversions = registry.conversions + 1
  tree.traverse(root, function(record, _, members)
    record.device, record.dtype = device or record.device, dtype or record.dtype
    local float32_buffers = record.class.float32_buffers or {}
    for _, member in ipairs(members) do
      local tensor = member.value
      local own_dtype = float32_buffers[member.name] and conversion.at_least_float32(dtype) or dtype
      if member.kind == "buffer" and tensor.requires_grad and record.kinds[member.name] then
        -- It is part of a graph, which the new tensor continues.
        record.module[member.name] = converted(tensor, device, own_dtype)
      elseif member.kind ~= "module" then
        local data = converted(tensor:detach(), device, own_dtype)
        if data.dtype ~= tensor.dtype or data.device ~= tensor.device then
          operators._set_data_(tensor, data)
        end
      end
    end
  end)
end

return conversion
