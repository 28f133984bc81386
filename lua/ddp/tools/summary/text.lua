--- A summary as a table to read.
local handle = require("ddp.internal.handle")
local packed = require("ddp.nn.utils.packed_sequence")
local shapes = require("ddp.internal.shape")
local units = require("ddp.tools.units")

local text = {}

local MOST_ENTRIES, MOST_DEPTH = 6, 3

--- The shapes in a result: "{2, 3}" for a tensor, and "({2, 3}, mask = {2})" for a table of them.
---@param value any
---@param depth integer?
---@return string
function text.shape(value, depth)
  depth = depth or 1
  if handle.is_tensor(value) then
    return "{" .. table.concat(value.shape, ", ") .. "}"
  elseif packed.is_packed(value) then
    return "packed " .. text.shape(value.data)
  elseif type(value) ~= "table" or not shapes.is_plain(value) or depth > MOST_DEPTH then
    return type(value)
  end
  local parts, named = {}, {}
  for position, item in ipairs(value) do
    parts[position] = text.shape(item, depth + 1)
  end
  for key, item in pairs(value) do
    named[#named + 1] = not parts[key] and tostring(key) .. " = " .. text.shape(item, depth + 1) or nil
  end
  table.sort(named)
  table.move(named, 1, #named, #parts + 1, parts)
  local rest = #parts > MOST_ENTRIES and (", and %d more"):format(#parts - MOST_ENTRIES) or ""
  return "(" .. table.concat(parts, ", ", 1, math.min(#parts, MOST_ENTRIES)) .. rest .. ")"
end

--- One line for each different output of a layer, with how often it came.
---@param layer ddp.SummaryLayer
---@return string[]
local function output_lines(layer)
  local lines, counts = {}, {}
  for _, output in ipairs(layer.outputs) do
    lines[#lines + 1] = not counts[output] and output or nil
    counts[output] = (counts[output] or 0) + 1
  end
  for position, output in ipairs(lines) do
    lines[position] = counts[output] > 1 and ("%s x%d"):format(output, counts[output]) or output
  end
  return lines[1] and lines or { layer.is_used and "" or "not called" }
end

---@param layer ddp.SummaryLayer
---@return string
local function notes_of(layer)
  local notes = {}
  if layer.frozen > 0 then
    notes[1] = layer.frozen == layer.parameters and "frozen" or units.count(layer.frozen) .. " frozen"
  end
  table.move(layer.notes, 1, #layer.notes, #notes + 1, notes)
  return table.concat(notes, "; ")
end

---@param summary ddp.Summary
---@param has_shapes boolean
---@return string
function text.table(summary, has_shapes)
  local rows = { { "Layer", "Class", "Output", "Parameters" } }
  for _, layer in ipairs(summary.layers) do
    local outputs = has_shapes and output_lines(layer) or { "" }
    local name = ("  "):rep(layer.depth) .. (layer.depth == 0 and "(model)" or layer.name)
    local count = layer.parameters > 0 and units.count(layer.parameters) or ""
    rows[#rows + 1] = { name, layer.class_name, outputs[1], count, notes_of(layer) }
    for position = 2, #outputs do
      rows[#rows + 1] = { "", "", outputs[position] }
    end
  end
  for _, row in ipairs(has_shapes and {} or rows) do
    table.remove(row, 3)
  end
  local lines, width = units.columns(rows, { [has_shapes and 4 or 3] = true }), 0
  for _, line in ipairs(lines) do
    width = math.max(width, #line)
  end
  table.insert(lines, 2, ("-"):rep(width))
  lines[#lines + 1] = lines[2]
  lines[#lines + 1] = ("Parameters: %s (%s trainable, %s frozen), %s"):format(
    units.count(summary.parameters),
    units.count(summary.trainable),
    units.count(summary.frozen),
    units.bytes(summary.parameter_bytes)
  )
  if summary.buffers > 0 then
    lines[#lines + 1] = ("Buffers: %s, %s"):format(units.count(summary.buffers), units.bytes(summary.buffer_bytes))
  end
  return table.concat(lines, "\n")
end

return text
