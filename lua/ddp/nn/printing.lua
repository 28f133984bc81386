--- Modules as text.
local registry = require("ddp.nn.registry")

local printing = {}

---@param value any
---@return string
local function value_text(value)
  if type(value) == "table" then
    return "{" .. table.concat(value, ", ") .. "}"
  end
  return type(value) == "string" and ("%q"):format(value) or tostring(value)
end

--- Lists fields of a layer for its `extra_repr`: "stride = {2, 2}, padding = {0, 0}".
---@param module ddp.nn.Module
---@param ... string
---@return string
function printing.settings(module, ...)
  local parts = {}
  for position, name in ipairs({ ... }) do
    parts[position] = name .. " = " .. value_text(module[name])
  end
  return table.concat(parts, ", ")
end

---@param record ddp.nn.Record
---@param above table<ddp.nn.Record, boolean>
---@return string
local function record_text(record, above)
  local name = record.class.class_name
  if above[record] then
    return name .. "(...)"
  end
  above[record] = true
  local settings, lines = record.module:extra_repr(), {}
  for _, member in ipairs(registry.members(record)) do
    if member.kind == "module" then
      lines[#lines + 1] = ("(%s): %s"):format(member.name, record_text(assert(registry.record_of(member.value)), above))
    end
  end
  above[record] = nil
  if #lines == 0 then
    return ("%s(%s)"):format(name, settings)
  elseif settings ~= "" then
    table.insert(lines, 1, settings)
  end
  return ("%s(\n  %s\n)"):format(name, (table.concat(lines, "\n"):gsub("\n", "\n  ")))
end

--- A module and those below it, each under its state-dict name.
---@param module ddp.nn.Module
---@return string
function printing.module_text(module)
  return record_text(assert(registry.record_of(module)), {})
end

return printing
