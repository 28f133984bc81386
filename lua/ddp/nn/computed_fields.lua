--- Fields that are worked out at each read, such as the `weight` of a layer with weight norm.
---
--- A module lists them in its plain field `computed_fields`, as in `{ weight = { by = "weight_norm", dim = 1 } }`. That
--- is only data, so copies and checkpoints carry it as they do any field.
local errors = require("ddp.internal.errors")

---@class ddp.nn.ComputedField
---@field by string the key of its rule
---@field [string] any the rule's settings

---@class ddp.nn.ComputingRule
---@field read fun(module: ddp.nn.Module, name: string, settings: ddp.nn.ComputedField): ddp.Tensor
---@field assign fun(module: ddp.nn.Module, name: string, value: ddp.Tensor)?
---@field before_forward fun(module: ddp.nn.Module, name: string, settings: ddp.nn.ComputedField)?
---@field remover string the function that makes the field an ordinary one again

local computed_fields = {
  KEY = "computed_fields",
  --- ddp.nn.utils fills it in.
  ---@type table<string, ddp.nn.ComputingRule>
  rules = {},
}

local KEY = computed_fields.KEY

--- Its settings and its rule, if the field is a computed one.
---@param record ddp.nn.Record
---@param name any
---@return ddp.nn.ComputedField?
---@return ddp.nn.ComputingRule?
function computed_fields.find(record, name)
  local all = rawget(record.fields, KEY)
  local settings = type(all) == "table" and all[name]
  if type(settings) ~= "table" then
    return nil
  end
  local rule = computed_fields.rules[settings.by]
  if not rule then
    errors.raise("%s: the field %s is the library's; choose another name", record.class.class_name, KEY)
  end
  return settings, rule
end

--- Makes a field a computed one, or with nil, an ordinary one that holds nothing.
---@param record ddp.nn.Record
---@param name string
---@param settings ddp.nn.ComputedField?
function computed_fields.set(record, name, settings)
  if settings then
    record.module[name] = nil
  end
  local all = rawget(record.fields, KEY) or {}
  all[name] = settings
  record.module[KEY] = next(all) and all or nil
end

--- Lets the rules update their state, once for a call of `forward`.
---@param record ddp.nn.Record
function computed_fields.before_forward(record)
  for name in pairs(rawget(record.fields, KEY) or {}) do
    local settings, rule = computed_fields.find(record, name)
    if settings and rule and rule.before_forward then
      rule.before_forward(record.module, name, settings)
    end
  end
end

return computed_fields
