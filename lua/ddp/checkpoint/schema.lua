--- The structure of a version 1 description. Once it is checked, loading can rely on it.
local codec = require("ddp.checkpoint.codec")
local errors = require("ddp.internal.errors")
local random = require("ddp.checkpoint.random")

--- A field's type is that of Lua, "tensor", "key", "any", or a form of this table; "T[]" is a list and "T?" may be nil.
local FORMS = {
  checkpoint = {
    values = "table",
    objects = "object[]",
    gradients = "gradient[]",
    originals = "table",
    unstorable = "table[]",
  },
  object = { path = "string", module = "module?", state = "any?", parameters = "table?", field = "string?" },
  module = {
    class = "string",
    members = "member[]",
    frozen = "frozen[]?",
    fields = "table",
    cleared = "table",
    carried = "table",
    incomplete = "table",
    initial = "table?",
    held = "object[]?",
    obstacle = "string?",
    is_lazy = "boolean?",
    on_gpu = "boolean?",
    dtype = "string?",
  },
  member = {
    name = "string",
    key = "key?",
    module = "module?",
    tensor = "tensor?",
    sync = "string?",
    is_checked = "boolean?",
    is_transient = "boolean?",
    is_late = "boolean?",
    is_settled = "boolean?",
  },
  frozen = { name = "string", key = "key?", is_late = "boolean?", weight = "weight" },
  weight = { digest = "string" },
  gradient = {
    parameter = "tensor",
    values = "tensor?",
    rows = "tensor?",
    is_settled = "boolean?",
    is_sharded = "boolean?",
    is_part = "boolean?",
  },
  random = { key = "string", draws = "number", rank = "number", math = "string?" },
}

local SYNC = { broadcast = true, mean = true, none = true }

--- What a form needs beyond the types of its fields.
local RULES = {
  member = function(member)
    local is_buffer = member.sync ~= nil
    return (member.module == nil) ~= (member.tensor == nil)
      and (not is_buffer or (member.tensor and SYNC[member.sync]))
      and (member.sync ~= "mean" or member.tensor.data:is_floating_point())
  end,
  gradient = function(gradient)
    local whole, values, rows = gradient.parameter.data, gradient.values, gradient.rows
    if not rows then
      return not values or table.concat(values.data.shape, " ") == table.concat(whole.shape, " ")
    end
    return values
      and whole:dim() == 2
      and rows.data.dtype == "int64"
      and rows.data:dim() == 1
      and table.concat(values.data.shape, " ") == rows.data:numel() .. " " .. whole:size(2)
  end,
  random = random.is_valid,
}

---@param value any
---@param kind string
---@return boolean
local function has_type(value, kind)
  if kind == "tensor" or codec.is_stored(value) then
    return kind == "any" or (kind == "tensor" and codec.is_stored(value))
  elseif kind == "key" then
    return type(value) == "string" or (type(value) == "number" and value >= 1 and value % 1 == 0)
  end
  return kind == "any" or type(value) == ((FORMS[kind] or kind:find("%]$")) and "table" or kind)
end

--- Raises unless `root` has the form.
---@param root table
---@param form "checkpoint"|"random"
---@return table<table, string> # the form of each table that has one
return function(root, form)
  local forms, waiting = {}, {}
  local function check(value, kind, place)
    if not has_type(value, kind) or (FORMS[kind] and (forms[value] or kind) ~= kind) then
      errors.raise("%s should be of type %s, not %s", place, kind, errors.describe(value))
    elseif kind:find("%]$") then
      for position = 1, #value do
        check(value[position], kind:sub(1, -3), "an entry of " .. place)
      end
    elseif FORMS[kind] and not forms[value] then
      forms[value], waiting[#waiting + 1] = kind, value
    end
  end
  check(root, form, "its description")
  for _, value in ipairs(waiting) do
    local kind = forms[value]
    for _, name in ipairs(codec.sorted_keys(FORMS[kind])) do
      local wanted, optional = FORMS[kind][name]:match("^(.-)(%??)$")
      if value[name] ~= nil or optional == "" then
        check(value[name], wanted, ("the field %s of a %s"):format(name, kind))
      end
    end
    if RULES[kind] and not RULES[kind](value) then
      errors.raise("the fields of a %s contradict each other", kind)
    end
  end
  return forms
end
