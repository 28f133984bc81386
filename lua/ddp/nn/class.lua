--- Module classes and their instances. Like a module, a class is an empty table that sees every assignment.
local TableSnapshot = require("ddp.internal.table_snapshot")
local assignment = require("ddp.nn.assignment")
local class_origin = require("ddp.nn.class_origin")
local computed_fields = require("ddp.nn.computed_fields")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local method_calls = require("ddp.nn.method_calls")
local printing = require("ddp.nn.printing")
local registry = require("ddp.nn.registry")

local class = {}

local RECORD = registry.RECORD

--- Every class, with its number in the order of creation.
local classes, class_count = setmetatable({}, { __mode = "k" }), 0

---@param module ddp.nn.Module
---@param ... any
---@return any ...
local function call_forward(module, ...)
  return module:forward(...)
end

--- What a module gives for a key that neither it nor its class has.
---@param record ddp.nn.Record
---@param key any
---@return any
local function missing_field(record, key)
  local settings, rule = computed_fields.find(record, key)
  if settings and rule then
    return rule.read(record.module, key, settings)
  elseif method_calls.is_reset(key) then
    return method_calls.delegate_reset(record, key)
  elseif key == 0 then
    errors.raise("%s: children count from 1, so there is no child 0", record.class.class_name)
  elseif type(key) == "number" and key < 0 then
    return rawget(record.module, #record.module + 1 + key)
  end
  return nil
end

--- A module whose `init` has not run.
---@param made ddp.nn.Module the class
---@return ddp.nn.Record
function class.blank(made)
  registry.made = registry.made + 1
  local module, values = {}, setmetatable({ training = true }, getmetatable(made).for_fields)
  local record = {
    [RECORD] = registry.made,
    __index = values,
    __newindex = assignment.assign,
    __call = call_forward,
    __tostring = printing.module_text,
    module = module,
    class = made,
    fields = values,
    order = {},
    kinds = {},
    members = {},
    indirect = {},
    indirect_count = 0,
    last_position = 0,
    polls_to_skip = 0,
    made_when_polled = 0,
    is_tracked = false,
    is_fresh = false,
    running = false,
    hooks = { before = {}, after = {}, reset = {} },
  }
  values[RECORD] = handle.keep(record)
  setmetatable(module, record)
  return record
end

---@param made ddp.nn.Module the class
---@param ... any
---@return ddp.nn.Module
local function construct(made, ...)
  local record = class.blank(made)
  record.module:init(...)
  -- A table that cannot be registered is refused here, at the line that makes the module.
  registry.members(record)
  init_snapshot.take(record)
  record.is_fresh = true
  return record.module
end

--- Makes a class. `super` and `extend` belong to the class alone; everything assigned to it is shared with instances.
---@param name string
---@param parent ddp.nn.Module?
---@return any
function class.new(name, parent)
  local shared = setmetatable({ class_name = name }, { __index = parent and getmetatable(parent).shared })
  local own, assigned = { super = parent, extend = class.extend }, {}
  local made = setmetatable({}, {
    shared = shared,
    assigned = assigned,
    for_fields = {
      __index = function(values, key)
        local value = shared[key]
        if value ~= nil then
          return value
        end
        return (missing_field(values[RECORD], key))
      end,
    },
    __index = setmetatable(own, { __index = shared }),
    __newindex = function(_, key, value)
      local kind = registry.kind_of(value)
      if kind and (kind ~= "table" or registry.holds_members(value)) then
        errors.raise("%s.%s: a class cannot hold modules, parameters or buffers; assign to self in init", name, key)
      end
      assigned[key] = value
      shared[key] = type(value) == "function" and method_calls.intercept_method(key, value) or value
    end,
    __call = construct,
    __tostring = function()
      return "class " .. name
    end,
  })
  class_count = class_count + 1
  classes[made] = class_count
  return made
end

--- Makes a module one of another class. It keeps its fields.
---@param record ddp.nn.Record
---@param made ddp.nn.Module
function class.change(record, made)
  record.class = made
  setmetatable(record.fields, getmetatable(made).for_fields)
end

--- The newest class of that name that is still in use.
---@param name string
---@return ddp.nn.Module?
function class.named(name)
  local newest
  for candidate, place in pairs(classes) do
    if candidate.class_name == name and place > (classes[newest] or 0) then
      newest = candidate
    end
  end
  return newest
end

---@param value any
---@return boolean
function class.is_class(value)
  local metatable = type(value) == "table" and getmetatable(value)
  return type(metatable) == "table" and metatable.__call == construct
end

--- All classes that are still in use, the newest first.
---@return ddp.nn.Module[]
function class.all()
  local list = {}
  for made in pairs(classes) do
    list[#list + 1] = made
  end
  table.sort(list, function(first, second)
    return classes[first] > classes[second]
  end)
  return list
end

--- Whether a class is `ancestor`, or a descendant of it.
---@param made ddp.nn.Module?
---@param ancestor ddp.nn.Module
---@return boolean
function class.descends_from(made, ancestor)
  while made and made ~= ancestor do
    made = made.super
  end
  return made ~= nil
end

--- Adds to a snapshot every table of a class that a definition can change.
---@param made ddp.nn.Module
---@param snapshot ddp.TableSnapshot
function class.remember(made, snapshot)
  local state = getmetatable(made)
  snapshot:add(state, state.shared, state.assigned, state.__index, getmetatable(state.shared))
end

--- Empties a class for a new definition. Instances and subclasses look methods up at each call, so they follow.
---@param made ddp.nn.Module
---@param parent ddp.nn.Module
function class.reopen(made, parent)
  local state = getmetatable(made)
  TableSnapshot.overwrite(state.shared, { class_name = made.class_name })
  TableSnapshot.overwrite(state.assigned, {})
  state.__index.super, getmetatable(state.shared).__index = parent, getmetatable(parent).shared
end

--- The newest class that the same definition made before, unless it would become its own ancestor.
---@param defined ddp.nn.Origin
---@param parent ddp.nn.Module
---@return ddp.nn.Module?
local function earlier_class(defined, parent)
  for _, made in ipairs(class.all()) do
    local earlier = getmetatable(made).origin
    if earlier and earlier.key == defined.key and not class.descends_from(parent, made) then
      return made
    end
  end
  return nil
end

--- Makes a class that inherits from this one. Under ddp.reload, or typed again at the prompt, it empties and returns
--- the class that it made before.
---@param parent ddp.nn.Module
---@param name string
---@return any
function class.extend(parent, name)
  if not class.is_class(parent) or type(name) ~= "string" then
    errors.raise('extend takes the name of the new class, as in nn.Module:extend("Net")')
  end
  local defined, is_repeated = class_origin.of_new_class(name)
  local made = defined and is_repeated and earlier_class(defined, parent)
  if made then
    class.reopen(made, parent)
  else
    made = class.new(name, parent)
  end
  getmetatable(made).origin = defined
  return made
end

return class
