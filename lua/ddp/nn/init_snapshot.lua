--- A module's fields as they were when its `init` ended. A checkpoint stores only the fields that changed since, so
--- settings such as a dropout rate come from the script.
---
--- A snapshot holds a shallow copy of the fields, and of each table that they lead to. Tensors and modules appear in
--- the copies as marks, which hold only an id and so keep none of them alive.
local TableSnapshot = require("ddp.internal.table_snapshot")
local handle = require("ddp.internal.handle")
local registry = require("ddp.nn.registry")

local init_snapshot = {}

local RECORD = registry.RECORD

--- A plain tensor of up to so many elements is copied, so that loading can undo a change to it.
local LARGEST_COPIED = 2 ^ 16

---@class ddp.nn.Mark
---@field identity integer
---@field is_member boolean
---@field version integer?
---@field copy ddp.Tensor?
local Mark = {}

---@class ddp.nn.InitSnapshot
---@field fields table
---@field tables table<table, table> the copy of each
---@field marks table<integer, ddp.nn.Mark> by identity

--- A number for a tensor or a module that no other has, and nil for any other value.
---@param value any
---@return integer?
local function identity_of(value)
  if handle.is_tensor(value) then
    return value.impl ~= nil and value.id or nil
  end
  local is_module, record = pcall(registry.record_of, value)
  return is_module and record and -record[RECORD] or nil
end

--- Whether a table has a `state_dict` method. Some tables raise for a key that they lack.
---@param value any
---@return boolean
function init_snapshot.has_state_dict(value)
  local has_field, field = pcall(function()
    return type(value) == "table" and value.state_dict
  end)
  return has_field and type(field) == "function"
end

--- Whether `require` gave this table.
---@param value table
---@return boolean
local function is_library(value)
  for _, library in next, package.loaded do
    if rawequal(library, value) then
      return true
    end
  end
  return false
end
init_snapshot.is_library = is_library

--- Whether the entries of a table count as state of the module that holds it.
---@param value any
---@return boolean
function init_snapshot.is_state_table(value)
  if type(value) ~= "table" or init_snapshot.has_state_dict(value) then
    return false
  end
  local metatable = debug.getmetatable(value)
  return not (metatable and rawget(metatable, "__mode")) and not (type(next(value)) == "string" and is_library(value))
end

--- A module's fields and numbered children in one new table.
---@param record ddp.nn.Record
---@return table
function init_snapshot.fields_of(record)
  local fields = {}
  for _, source in ipairs({ record.fields, record.module }) do
    for key, value in next, source do
      fields[key] = value
    end
  end
  fields[RECORD] = nil
  return fields
end

---@param value any
---@param identity integer
---@param is_member boolean
---@return ddp.nn.Mark
local function new_mark(value, identity, is_member)
  local mark = setmetatable({ identity = identity, is_member = is_member }, Mark)
  if not is_member then
    local info = handle.describe(value)
    mark.version = tonumber(info.version)
    mark.copy = not info.is_sparse and info.numel <= LARGEST_COPIED and value:detach():clone() or nil
  end
  return mark
end

--- Takes a module's snapshot, and takes again those of the submodules that its `init` made and may have changed.
---@param record ddp.nn.Record
---@param is_alone boolean? leaves those as they are
function init_snapshot.take(record, is_alone)
  local own = init_snapshot.fields_of(record)
  local tables, marks, waiting = { [own] = {} }, {}, { own }
  for _, member in ipairs(record.members) do
    local identity = assert(identity_of(member.value))
    marks[identity] = new_mark(member.value, identity, true)
    if identity < -record[RECORD] and not is_alone then
      init_snapshot.take(member.value[RECORD])
    end
  end
  while waiting[1] do
    local source = table.remove(waiting)
    for key, value in next, source do
      local identity = (type(value) == "table" or type(value) == "cdata") and identity_of(value)
      if identity then
        marks[identity] = marks[identity] or new_mark(value, identity, identity < 0)
      elseif type(value) == "table" and not tables[value] and init_snapshot.is_state_table(value) then
        tables[value], waiting[#waiting + 1] = {}, value
      end
      tables[source][key] = identity and marks[identity] or value
    end
  end
  record.init_snapshot = { fields = tables[own], tables = tables, marks = marks }
  tables[own] = nil
end

--- Whether this very table, tensor or module was there when `init` ended.
---@param record ddp.nn.Record
---@param value any
---@return boolean
function init_snapshot.is_original(record, value)
  local snapshot = record.init_snapshot
  return snapshot ~= nil and (snapshot.tables[value] or snapshot.marks[identity_of(value) or false]) ~= nil
end

---@param old any from a copy
---@return ddp.nn.Mark?
function init_snapshot.mark_in(old)
  return debug.getmetatable(old) == Mark and old or nil
end

--- Whether a value is the one that a copy has in its place. The entries of a table are not compared.
---@param old any
---@param value any
---@return boolean
function init_snapshot.matches(old, value)
  local mark = init_snapshot.mark_in(old)
  if not mark then
    return rawequal(old, value) or (type(old) == "number" and old ~= old and type(value) == "number" and value ~= value)
  end
  return mark.identity == identity_of(value)
    and (mark.is_member or mark.version == tonumber(handle.describe(value).version))
end

--- Whether a field, or anything that it leads to, has changed.
---@param record ddp.nn.Record
---@param key string|integer
---@param value any what it holds now
---@return boolean
function init_snapshot.has_changed(record, key, value)
  local snapshot = record.init_snapshot
  if not (snapshot and init_snapshot.matches(snapshot.fields[key], value)) then
    return true
  end
  local waiting, seen = { snapshot.tables[value] and value }, {}
  while waiting[1] do
    local source = table.remove(waiting)
    local copy = snapshot.tables[source]
    for inner, old in next, copy do
      if not init_snapshot.matches(old, rawget(source, inner)) then
        return true
      elseif snapshot.tables[old] and not seen[old] then
        seen[old], waiting[#waiting + 1] = true, old
      end
    end
    for inner in next, source do
      if copy[inner] == nil then
        return true
      end
    end
  end
  return false
end

--- Gives the deep copy of a module its source's snapshot, so that what had changed there counts as changed here too.
---@param record ddp.nn.Record of the copy
---@param source ddp.nn.Record
---@param copies table<any, any> of each table and module, and of each tensor by its id
function init_snapshot.inherit(record, source, copies)
  local old = source.init_snapshot
  if not old then
    init_snapshot.take(record, true)
    return
  end
  local identities, versions, counterparts, snapshot = {}, {}, {}, { tables = {}, marks = {} }
  local function look_at(entries)
    for _, value in next, entries do
      local identity = (type(value) == "table" or type(value) == "cdata") and identity_of(value)
      local mark = identity and old.marks[identity]
      local copy = mark and copies[identity > 0 and identity or value[RECORD].module]
      if identity and mark and copy then
        identities[identity] = identity_of(copy)
        versions[identity] = not mark.is_member and init_snapshot.matches(mark, value) and copy.version or nil
      end
    end
  end
  look_at(init_snapshot.fields_of(source))
  for original in next, old.tables do
    look_at(original)
    counterparts[original] = copies[original] or {} -- One that the module has let go of was not copied.
  end
  for identity, mark in next, old.marks do
    local new = setmetatable({}, Mark)
    TableSnapshot.overwrite(new, mark)
    new.identity, new.version = identities[identity] or identity, versions[identity]
    snapshot.marks[new.identity], counterparts[mark] = new, new
  end
  local function translated(entries)
    local new = {}
    for key, value in next, entries do
      new[key] = type(value) == "table" and (counterparts[value] or copies[value]) or value
    end
    return new
  end
  for original, entries in next, old.tables do
    snapshot.tables[counterparts[original]] = translated(entries)
  end
  snapshot.fields, record.init_snapshot = translated(old.fields), snapshot
end

return init_snapshot
