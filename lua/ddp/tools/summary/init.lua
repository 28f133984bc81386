--- A model's layers, output shapes and parameter counts. It runs under dist.solo, so one rank may ask alone,
--- unless a tensor is split.
local checks = require("ddp.internal.checks")
local dist = require("ddp.dist")
local dry_run = require("ddp.testing.dry_run")
local input_device = require("ddp.parallel.input_device")
local method_calls = require("ddp.nn.method_calls")
local mode = require("ddp.autograd.mode")
local printed = require("ddp.tools.printed")
local registry = require("ddp.nn.registry")
local text = require("ddp.tools.summary.text")
local tree = require("ddp.nn.tree")

---@class ddp.SummaryLayer
---@field name string as in a state dict; "" for the model
---@field class_name string
---@field depth integer
---@field outputs string[] the shapes that each call returned
---@field is_used boolean whether it, or a module below it, was called
---@field parameters integer its own elements, but for those that an earlier layer has too
---@field frozen integer
---@field notes string[]

---@class ddp.Summary
---@field layers ddp.SummaryLayer[]
---@field parameters integer elements, tied ones once
---@field trainable integer
---@field frozen integer
---@field buffers integer
---@field parameter_bytes integer
---@field buffer_bytes integer
---@field text string what was printed
local Summary = {}

---@return string
function Summary:__tostring()
  return self.text
end

---@param tensor ddp.Tensor
---@return integer
local function bytes_of(tensor)
  return tensor:numel() * (tonumber(tensor.dtype:match("%d+")) or 8) / 8
end

--- Runs the model, and gives each module's outputs. Layers that it made meanwhile are seen in a second run.
---@param root ddp.nn.Record
---@param ... any
---@return table<ddp.nn.Record, string[]>
local function observe(root, ...)
  local outputs, observed = {}, {}
  for _ = 1, 2 do
    local has_new = false
    tree.traverse(root, function(record)
      if not observed[record] then
        observed[record], has_new = true, true
        method_calls.add_hook(record, "after", function(_, _, first, method, ...)
          local shapes = { text.shape(first) }
          for position = 1, select("#", ...) do
            shapes[position + 1] = text.shape((select(position, ...)))
          end
          outputs[record] = outputs[record] or {}
          table.insert(outputs[record], (method == "forward" and "" or method .. ": ") .. table.concat(shapes, ", "))
        end)
      end
    end)
    if has_new then
      outputs = {}
      root.module(...)
    end
  end
  return outputs
end

---@param summary ddp.Summary
---@param layer ddp.SummaryLayer
---@param member ddp.nn.Member
---@param names table<any, string> the first name of each tensor
local function count_tensor(summary, layer, member, names)
  local tensor, count = member.value, member.value:numel()
  if names[tensor.id] then
    layer.notes[#layer.notes + 1] = ("%s is %s"):format(member.name, names[tensor.id])
  elseif member.kind == "buffer" then
    summary.buffers, summary.buffer_bytes = summary.buffers + count, summary.buffer_bytes + bytes_of(tensor)
  else
    local frozen = tensor.requires_grad and 0 or count
    layer.parameters, layer.frozen = layer.parameters + count, layer.frozen + frozen
    summary.parameters, summary.frozen = summary.parameters + count, summary.frozen + frozen
    summary.parameter_bytes = summary.parameter_bytes + bytes_of(tensor)
  end
  names[tensor.id] = names[tensor.id] or (layer.name == "" and "" or layer.name .. ".") .. member.name
end

---@param root ddp.nn.Record
---@param outputs table<ddp.nn.Record, string[]>?
---@return ddp.Summary
local function describe(root, outputs)
  ---@type any
  local summary = { layers = {}, parameters = 0, frozen = 0, buffers = 0, parameter_bytes = 0, buffer_bytes = 0 }
  local names = {}
  local function descend(record, name, depth)
    local layer = { name = name, class_name = record.class.class_name, depth = depth, parameters = 0, frozen = 0 }
    layer.notes, layer.outputs, layer.is_used = {}, {}, outputs ~= nil and outputs[record] ~= nil
    summary.layers[#summary.layers + 1] = layer
    if names[record] then
      layer.notes[1], layer.is_used = "same as " .. names[record], true
      return false
    end
    names[record], layer.outputs = depth == 0 and "(model)" or name, outputs and outputs[record] or {}
    local members = registry.members(record)
    layer.notes[1] = record.is_lazy and #members == 0 and "parameters not made yet" or nil
    for _, member in ipairs(members) do
      if member.kind ~= "module" then
        count_tensor(summary, layer, member, names)
      end
    end
    for _, member in ipairs(members) do
      if member.kind == "module" then
        local path = depth == 0 and member.name or name .. "." .. member.name
        layer.is_used = descend(registry.record_of(member.value), path, depth + 1) or layer.is_used
      end
    end
    return layer.is_used
  end
  descend(root, "", 0)
  summary.trainable = summary.parameters - summary.frozen
  summary.text = text.table(summary, outputs ~= nil)
  return setmetatable(summary, Summary)
end

---@param root ddp.nn.Record
---@param ... any
---@return ddp.Summary
local function summarise(root, ...)
  if select("#", ...) == 0 then
    return describe(root)
  end
  -- A dry run bypasses the wrapper, so move the inputs here as it would.
  local device = input_device.device_of(root)
  return dry_run("summary", function(_, ...)
    return describe(root, dist.solo(observe, root, ...))
  end, root.module, input_device.move(root.wrapper and device or false, ...))
end

---@param model ddp.nn.Module
---@param ... any
---@return ddp.Summary
return function(model, ...)
  local root = registry.record_of(model)
  checks("summary"):that("model", model, root, "a module")
  local summary = mode.no_grad(summarise, root, ...)
  dist.print(summary.text)
  printed.mark(summary)
  return summary
end
