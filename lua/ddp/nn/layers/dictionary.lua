local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")

--- What ModuleDict and ParameterDict share. An entry is a field, as in `dict.name` or `dict[name]`.
---@class ddp.nn.Dictionary: ddp.nn.Module
---@field entry_kind "module"|"parameter"
local Dictionary = Module:extend("Dictionary")

--- The names of the entries, in the order in which they were added.
---@return string[]
function Dictionary:keys()
  local record, names = self[registry.RECORD], {}
  for _, name in ipairs(record.order) do
    names[#names + 1] = record.kinds[name] == self.entry_kind and name or nil
  end
  return names
end

--- The entries, in that order.
---@return any[]
function Dictionary:values()
  local values = {}
  for position, name in ipairs(self:keys()) do
    values[position] = self[name]
  end
  return values
end

--- Iterates over name, entry, in that order. `pairs` finds nothing in a module.
---@return fun(): string, any
function Dictionary:items()
  local names, position = self:keys(), 0
  return function()
    position = position + 1
    return names[position], names[position] and self[names[position]]
  end
end

--- Pairs of name and value, from any form that `update` takes.
---@param dictionary ddp.nn.Dictionary
---@param entries any
---@return { [1]: any, [2]: any }[]
local function pairs_of(dictionary, entries)
  local check, found = checks(dictionary.class_name), {}
  local expected = "a table by name, or a list of { name, value }"
  local is_module = registry.record_of(entries)
  check:that("the entries", entries, type(entries) == "table" and (not is_module or entries:is_a(Dictionary)), expected)
  if is_module then
    for name, value in entries:items() do
      found[#found + 1] = { name, value }
    end
    return found
  end
  local is_list = entries[1] ~= nil
  for key, value in pairs(entries) do
    local is_pair = type(value) == "table" and type(rawget(value, 1)) == "string" and type(key) == "number"
    check:that("the entries", entries, is_list and is_pair or not is_list and type(key) == "string", expected)
    found[is_list and key or #found + 1] = is_list and value or { key, value }
  end
  if not is_list then
    table.sort(found, function(first, second)
      return first[1] < second[1]
    end)
  end
  return found
end

--- Adds or replaces entries: from a list of { name, value } or another such dictionary in its order, or from a table by
--- name in sorted order.
---@param entries table
function Dictionary:update(entries)
  local check, found = checks(self.class_name), pairs_of(self, entries)
  for _, entry in ipairs(found) do
    if self.entry_kind == "module" then
      check:that(entry[1], entry[2], registry.record_of(entry[2]), "a module, such as nn.ReLU()")
    else
      check:tensor(entry[1], entry[2])
    end
  end
  for _, entry in ipairs(found) do
    self[entry[1]] = entry[2]
  end
end

--- The entry of that name, or else `default`. Unlike `dict[name]`, it never gives a method.
---@param name string
---@param default any
---@return any
function Dictionary:get(name, default)
  return self[registry.RECORD].kinds[name] == self.entry_kind and self[name] or default
end

--- Removes and returns an entry.
---@param name string
---@return any
function Dictionary:pop(name)
  local value = self:get(name)
  if not value then
    errors.raise("%s: there is no entry %s", self.class_name, errors.describe(name))
  end
  self[name] = nil
  return value
end

--- Removes all entries.
function Dictionary:clear()
  for _, name in ipairs(self:keys()) do
    self[name] = nil
  end
end

return Dictionary
