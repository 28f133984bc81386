local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local class = require("ddp.nn.class")
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")

--- ModuleList(modules...): holds modules as a Lua list does: `list[1]`, `list[-1]`, `#list` and ipairs work.
--- In state-dict names its children count from 0.
---@class ddp.nn.ModuleList: ddp.nn.Module
local ModuleList = Module:extend("ModuleList")

---@param list ddp.nn.ModuleList
---@param position integer
---@param value any
---@return ddp.nn.Module
local function checked_child(list, position, value)
  if class.is_class(value) then
    local message = "%s: child %s must be a module, not the class %s; call it, as in nn.ReLU()"
    errors.raise(message, list.class_name, position, value.class_name)
  end
  local expected = "a module, such as nn.ReLU()"
  return checks(list.class_name):that("child " .. position, value, registry.record_of(value), expected)
end

--- The module itself, also when `list` is a wrapper around it, and its record.
---@param list ddp.nn.ModuleList
---@return ddp.nn.Module
---@return ddp.nn.Record
local function unwrapped(list)
  local record = list[registry.RECORD]
  return record.module, record
end

---@param list ddp.nn.ModuleList
---@param modules any[]
---@param count integer
local function append_all(list, modules, count)
  local children, record = unwrapped(list)
  local length = #children
  for position = 1, count do
    checked_child(list, length + position, modules[position])
  end
  for position = 1, count do
    rawset(children, length + position, modules[position])
  end
  registry.keep_polling(record)
  registry.refresh(record)
end

---@param list ddp.nn.ModuleList
---@param modules any
local function append_list(list, modules)
  checks(list.class_name):that("modules", modules, type(modules) == "table", "a list of modules")
  for key in pairs(modules) do
    if type(key) ~= "number" then
      local message = "%s: takes a list, whose order is known; to name a child, assign it, as in model.%s = child"
      errors.raise(message, list.class_name, key)
    end
  end
  append_all(list, modules, table.maxn(modules))
end

---@param ... any
function ModuleList:init(...)
  local first = ...
  if select("#", ...) == 1 and type(first) == "table" and getmetatable(first) == nil then
    append_list(self, first)
  else
    append_all(self, { ... }, select("#", ...))
  end
end

--- Adds a module at the end.
---@param module ddp.nn.Module
---@return self
function ModuleList:append(module)
  local children, record = unwrapped(self)
  local position = #children + 1
  rawset(children, position, checked_child(self, position, module))
  registry.note_numbered(record, position)
  return self
end

--- Appends each module of a list.
---@param modules ddp.nn.Module[]
---@return self
function ModuleList:extend(modules)
  append_list(self, modules)
  return self
end

---@param list ddp.nn.ModuleList
---@param position any
---@param last integer
---@return integer
local function checked_position(list, position, last)
  local place = type(position) == "number" and position < 0 and #unwrapped(list) + 1 + position or position
  local is_valid = type(place) == "number" and place % 1 == 0 and place >= 1 and place <= last
  local expected = ("a whole number from 1 to %d, or negative from the end"):format(last)
  checks(list.class_name):that("the position", position, is_valid, expected)
  return place
end

--- Puts a module before the one at `position`.
---@param position integer
---@param module ddp.nn.Module
---@return self
function ModuleList:insert(position, module)
  local children, record = unwrapped(self)
  table.insert(children, checked_position(self, position, #children + 1), checked_child(self, position, module))
  registry.refresh(record)
  return self
end

--- Removes and returns the module at `position`, by default the last.
---@param position integer?
---@return ddp.nn.Module
function ModuleList:pop(position)
  local children, record = unwrapped(self)
  local module = table.remove(children, checked_position(self, position or -1, #children))
  registry.refresh(record)
  return module
end

return ModuleList
