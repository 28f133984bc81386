--- Copies tensors, modules and tables of them. Whatever is reached twice is copied once, which keeps ties and cycles.
local class = require("ddp.nn.class")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local method_calls = require("ddp.nn.method_calls")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")

local RECORD = registry.RECORD

---@class ddp.nn.Copying
---@field copies table<any, any> by table, and by the id of a tensor
---@field records ddp.nn.Record[] of the modules that were copied
local Copying = {}
Copying.__index = Copying

---@param place string
---@param key any
---@return string
local function place_within(place, key)
  return type(key) == "string" and place .. "." .. key or ("%s[%s]"):format(place, errors.describe(key))
end

--- Ranks must make their modules in one order, which `next` does not give.
---@param source table
---@return any[]
local function ordered_keys(source)
  local numbers, strings, others = {}, {}, {}
  for key in next, source do
    table.insert(type(key) == "number" and numbers or type(key) == "string" and strings or others, key)
  end
  table.sort(numbers)
  table.sort(strings)
  table.move(strings, 1, #strings, #numbers + 1, numbers)
  return table.move(others, 1, #others, #numbers + 1, numbers)
end

--- As in PyTorch, a parameter's copy has no gradient, and that of any other leaf has.
---@param tensor ddp.Tensor
---@return ddp.Tensor
local function copy_of_leaf(tensor)
  local copy = tensor:detach():clone()
  if tensor.is_parameter then
    registry.made = registry.made + 1
    return operators._make_parameter(copy, tensor.requires_grad)
  elseif tensor.requires_grad then
    copy.requires_grad, copy.grad = true, tensor.grad and tensor.grad:detach():clone()
  end
  return copy
end

---@param tensor ddp.Tensor
---@param place string
---@return ddp.Tensor
function Copying:tensor(tensor, place)
  if not tensor.is_leaf then
    errors.raise("deepcopy: %s is part of a graph, which cannot be copied; detach() it first", place)
  end
  local copy, options = self.copies[tensor.id] or copy_of_leaf(tensor), registry.buffer_options(tensor)
  if options then
    registry.mark_buffer(copy, options, registry.kind_of(tensor) == "buffer")
  end
  self.copies[tensor.id] = copy
  return copy
end

---@param source table
---@param target table
---@param place string
---@return table target
function Copying:entries(source, target, place)
  for _, key in ipairs(ordered_keys(source)) do
    local value = registry.registered(source, key)
    if type(value) ~= "table" and type(value) ~= "cdata" then
      rawset(target, self:value(key, place), value)
    elseif not rawequal(key, RECORD) then
      rawset(target, self:value(key, place), self:value(value, place_within(place, key)))
    end
  end
  return target
end

---@param record ddp.nn.Record
---@param place string
---@return ddp.nn.Module
function Copying:module(record, place)
  if self.copies[record.module] then
    return self.copies[record.module]
  end
  local made = class.blank(record.class)
  self.copies[record.module], self.records[#self.records + 1] = made.module, record
  made.device, made.dtype, made.is_lazy, made.is_fresh = record.device, record.dtype, record.is_lazy, true
  made.buffer_slots = self:value(record.buffer_slots, place)
  self:entries(record.module, made.module, place)
  self:entries(record.fields, made.fields, place)
  for position, name in ipairs(record.order) do
    made.order[position], made.kinds[name] = name, record.kinds[name]
    if record.kinds[name] == "table" then
      registry.keep_polling(made)
    end
  end
  if next(made.module) then
    registry.keep_polling(made)
  end
  method_calls.copy_hooks(record, made)
  return made.module
end

--- Classes and libraries are code, not state. A file of settings that was loaded with `require` is no library.
---@param value table
---@return boolean
local function is_shared(value)
  if class.is_class(value) or rawget(value, "__index") ~= nil then
    return true
  end
  local has_code = debug.getmetatable(value) ~= nil
  for _, entry in next, value do
    has_code = has_code or type(entry) == "function"
  end
  return has_code and init_snapshot.is_library(value)
end

--- Optimisers, schedulers and loaders are known to the wrapper and to checkpoints, which a copy would not be.
---@param value table
---@return boolean
local function is_library_object(value)
  return init_snapshot.has_state_dict(value) and errors.is_library(debug.getinfo(value.state_dict, "S").source)
end

---@param value any
---@param place string
---@return any
function Copying:value(value, place)
  if handle.is_tensor(value) then
    return self:tensor(value, place)
  elseif type(value) ~= "table" then
    return value
  elseif self.copies[value] ~= nil then
    return self.copies[value]
  end
  local metatable = debug.getmetatable(value)
  local is_readable, record = pcall(registry.record_of, value)
  if is_readable and record then
    return self:module(record, place)
  elseif is_shared(value) then
    return value
  elseif metatable and metatable.__deepcopy then
    self.copies[value] = metatable.__deepcopy(value, function(inner)
      return self:value(inner, place)
    end)
    return self.copies[value]
  elseif is_library_object(value) then
    local message = "deepcopy: %s is an optimiser, scheduler or loader; make another, and load its state_dict"
    errors.raise(message, place)
  end
  self.copies[value] = {}
  return setmetatable(self:entries(value, self.copies[value], place), metatable)
end

---@param value any
---@return any
return function(value)
  local copying = setmetatable({ copies = {}, records = {} }, Copying)
  local copy = copying:value(value, "value")
  for _, record in ipairs(copying.records) do
    local made = copying.copies[record.module][RECORD]
    registry.refresh(made)
    init_snapshot.inherit(made, record, copying.copies)
  end
  return copy
end
