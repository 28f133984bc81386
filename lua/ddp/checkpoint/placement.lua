--- A model's device and dtype, and the keys under which the engine replicates its buffers.
local input_device = require("ddp.parallel.input_device")
local tree = require("ddp.nn.tree")

local placement = {}

--- The device and the floating-point dtype of a model, as far as it has any.
---@param root ddp.nn.Record
---@return string? device
---@return string? dtype
function placement.of(root)
  local first = tree.tensors(root, "parameter")[1]
  return input_device.device_of(root) or nil, root.dtype or first and first:is_floating_point() and first.dtype or nil
end

--- The tensor that identifies a wrapped model's buffer to the engine, even after the buffer is replaced.
---@param record ddp.nn.Record
---@param name string
---@return ddp.Tensor?
function placement.buffer_key(record, name)
  local replicated = record.wrapper and record.wrapper.events.replicated
  local entry = replicated and (replicated.buffers[record] or {})[name]
  return entry and entry.key or nil
end

--- Whether a module is part of a model that is wrapped with `shard`.
---@param record ddp.nn.Record
---@return boolean
function placement.is_sharded(record)
  local replicated = record.wrapper and record.wrapper.events.replicated
  return replicated and replicated.options.shard and true or false
end

return placement
