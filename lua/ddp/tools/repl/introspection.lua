--- Looks into values without running the user's code or a collective.
---
--- An `__index` table is followed, but a function is not called. The library's `__index` functions are described
--- in their metatables: `delegates` lists the tables that are read in turn, and `lazy` those whose keys load on demand.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local tensor_methods = require("ddp.tensor")
local RECORD = require("ddp.nn.registry").RECORD

local LIBRARY = errors.LIBRARY

local introspection = {}

--- The file of the library that defines a function, such as "nn/module.lua".
---@param fn function
---@return string?
function introspection.library_file(fn)
  local source = debug.getinfo(fn, "S").source
  return source:sub(1, #LIBRARY) == LIBRARY and source:sub(#LIBRARY + 1) or nil
end

---@param value any
---@param name string
---@return any
function introspection.metafield(value, name)
  local metatable = debug.getmetatable(value)
  return metatable and rawget(metatable, name)
end

--- The tables that reading a field of `value` goes through, in order.
---@param value any
---@param found table[]?
---@param seen table<table, boolean>?
---@return table[]
function introspection.sources(value, found, seen)
  found, seen = found or {}, seen or {}
  if type(value) == "table" then
    if seen[value] then
      return found
    end
    seen[value], found[#found + 1] = true, value
  end
  local index, record = introspection.metafield(value, "__index"), type(value) == "table" and rawget(value, RECORD)
  if type(index) == "table" then
    introspection.sources(index, found, seen)
  elseif type(record) == "table" then
    introspection.sources(getmetatable(record.class).shared, found, seen)
  elseif type(index) == "function" and introspection.library_file(index) then
    for _, delegate in ipairs(introspection.metafield(value, "delegates") or {}) do
      introspection.sources(delegate, found, seen)
    end
  end
  return found
end

---@param source table
---@return table[]
local function lazy_tables(source)
  local index = introspection.metafield(source, "__index")
  return type(index) == "function" and introspection.library_file(index) and introspection.metafield(source, "lazy")
    or {}
end

--- `value[key]`, or nil if only the user's code could tell.
---@param value any
---@param key any
---@return any
function introspection.get(value, key)
  for _, source in ipairs(introspection.sources(value)) do
    local found = rawget(source, key)
    if type(found) == "nil" and #lazy_tables(source) > 0 then
      found = source[key]
    end
    if type(found) ~= "nil" then
      return found
    end
  end
  return nil
end

--- The record of a module, or of the module that a wrapper stands for.
---@param value any
---@return ddp.nn.Record?
function introspection.record_of(value)
  local record = introspection.get(value, RECORD)
  return type(record) == "table" and record or nil
end

---@param source table
---@param names table<string, boolean>
local function add_keys(source, names)
  for key in next, source do
    if type(key) == "string" then
      names[key] = true
    end
  end
  for _, lazy in ipairs(lazy_tables(source)) do
    add_keys(lazy, names)
  end
end

--- The names of a value's fields and methods, sorted. Nothing is loaded for them.
---@param value any
---@return string[]
function introspection.names(value)
  local set, names = {}, {}
  for _, source in
    ipairs(handle.is_tensor(value) and { handle.getters, tensor_methods } or introspection.sources(value))
  do
    add_keys(source, set)
  end
  for name in pairs(set) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

return introspection
