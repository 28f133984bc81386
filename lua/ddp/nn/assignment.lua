--- Assignment to a module's fields, which is how members are registered.
local Parameter = require("ddp.nn.parameter")
local computed_fields = require("ddp.nn.computed_fields")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local method_calls = require("ddp.nn.method_calls")
local registry = require("ddp.nn.registry")

local assignment = {}

local REPLACEMENTS = {
  parameter = "assign an nn.Parameter, or copy_ into it under ddp.no_grad",
  buffer = "assign a tensor",
  module = "assign a module",
}

--- Refuses an assignment that would hide a method, or drop a member by accident.
---@param record ddp.nn.Record
---@param name string
---@param value any
---@param is_member boolean
local function check_assignment(record, name, value, is_member)
  local class_name, old_kind = record.class.class_name, record.kinds[name]
  if is_member and not name:find("^[^.]+$") then
    errors.raise("%s: the name of a member cannot be empty or hold a dot, as %q does", class_name, name)
  elseif not is_member and REPLACEMENTS[old_kind] then
    errors.raise(
      "%s: %s is a %s and cannot become %s; %s, or set it to nil first",
      class_name,
      name,
      old_kind,
      errors.describe(value),
      REPLACEMENTS[old_kind]
    )
  elseif type(value) ~= "function" and (is_member or method_calls.is_built_in(name)) then
    if name ~= "extend" and type(record.class[name]) == "function" then
      errors.raise("%s: a field named %s would hide the method of that name; choose another", class_name, name)
    end
  end
end

---@param order string[]
---@param name string
local function remove_name(order, name)
  for position = #order, 1, -1 do
    if order[position] == name then
      table.remove(order, position)
    end
  end
end

---@param record ddp.nn.Record
---@param name string
---@param value any
local function assign_named(record, name, value)
  local old_kind, old, kind = record.kinds[name], rawget(record.fields, name), registry.kind_of(value)
  local options = old_kind == "buffer" and registry.buffer_options(old)
    or record.buffer_slots and record.buffer_slots[name]
  if options and kind == nil and handle.is_tensor(value) then
    kind = "buffer"
    registry.mark_buffer(value, options, false)
  end
  if value ~= nil then
    check_assignment(record, name, value, kind ~= nil and kind ~= "table")
  end
  record.fields[name] = type(value) == "function" and method_calls.intercept_field(name, value) or value
  if name == computed_fields.KEY then
    method_calls.update_tracking(record)
  end
  if not (kind or old_kind) then
    return
  end

  record.kinds[name] = kind
  if not old_kind then
    record.order[#record.order + 1] = name
  elseif not kind then
    remove_name(record.order, name)
  end
  if kind == "table" then
    registry.keep_polling(record)
  end
  -- A table of plain values, such as a hidden state, may be assigned at every step.
  local was_plain = old_kind == nil or (old_kind == "table" and not registry.holds_members(old))
  local is_plain = kind == nil or (kind == "table" and not registry.holds_members(value))
  if kind and kind ~= "table" and not old_kind then
    ---@cast kind ddp.nn.Kind
    registry.append(record, { name = name, kind = kind, value = value })
  elseif not (was_plain and is_plain) then
    registry.refresh(record)
  end
end

---@param record ddp.nn.Record
---@param name string
---@param value any
---@param rule ddp.nn.ComputingRule
local function assign_computed(record, name, value, rule)
  if not (rule.assign and handle.is_tensor(value)) then
    local message = "%s: %s is computed from other tensors and cannot become %s; call %s first"
    errors.raise(message, record.class.class_name, name, errors.describe(value), rule.remover)
  end
  rule.assign(record.module, name, value)
end

--- The __newindex of every module.
---@param module ddp.nn.Module
---@param key any
---@param value any
function assignment.assign(module, key, value)
  local record = getmetatable(module)
  local displaced, _, rule = registry.displaced[record.fields], computed_fields.find(record, key)
  if displaced and displaced[key] then
    record.fields[key] = value
    return
  elseif type(value) == "cdata" and record.class.makes_parameters and handle.is_tensor(value) then
    value = registry.kind_of(value) and value or Parameter(value)
  end
  if rule then
    assign_computed(record, key, value, rule)
  elseif type(key) == "string" then
    assign_named(record, key, value)
  elseif type(key) == "number" and key >= 1 and key % 1 == 0 then
    rawset(module, key, value)
    registry.note_numbered(record, key)
  else
    errors.raise(
      "%s: a field needs a name, or a position that counts from 1, not %s",
      record.class.class_name,
      errors.describe(key)
    )
  end
end

return assignment
