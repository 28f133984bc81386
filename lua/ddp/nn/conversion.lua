--- Moves a model to another device or dtype.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")

local conversion = {}

local check = checks("to")

---@param value any
---@return boolean
local function is_device(value)
  return value == "cpu" or (type(value) == "string" and value:find("^cuda") ~= nil)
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
  check:that("device", device, device == nil or is_device(device), '"cpu", "cuda" or "cuda:N"')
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

---@param root ddp.nn.Record
---@param device string?
---@param dtype string?
function conversion.convert(root, device, dtype)
  registry.conversions = registry.conversions + 1
  tree.traverse(root, function(record, _, members)
    record.device, record.dtype = device or record.device, dtype or record.dtype
    for _, member in ipairs(members) do
      local tensor = member.value
      if member.kind == "buffer" and tensor.requires_grad and record.kinds[member.name] then
        -- It is part of a graph, which the new tensor continues.
        record.module[member.name] = converted(tensor, device, dtype)
      elseif member.kind ~= "module" then
        local data = converted(tensor:detach(), device, dtype)
        if data.dtype ~= tensor.dtype or data.device ~= tensor.device then
          operators._set_data_(tensor, data)
        end
      end
    end
  end)
end

return conversion
