--- A module's fields as they were when its `init` ended. A checkpoint stores only the fields that changed since, so
--- settings such as a dropout rate come from the script.
---
--- A snapshot holds a shallow copy of the fields, and of each table that they lead to. Tensors and modules appear in
--- the copies as marks, which hold only an id and so keep none of them alive. Modules that hold the same table, such as
--- a config, share its copy if it was the same when each `init` ended.
local TableSnapshot = require("ddp.internal.table_snapshot")
local generator = require("ddp.internal.generator")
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

--- The copies of all that some tables lead to. It is never changed once it is made.
---@class ddp.nn.Copies
---@field tables table<table, table> the copy of each
---@field marks table<integer, ddp.nn.Mark> by identity
---@field shared ddp.nn.Copies[] more of both, which others may hold too

--- Indexing its `tables` and `marks` also finds the shared ones.
---@class ddp.nn.InitSnapshot: ddp.nn.Copies
---@field fields table

--- The latest copies that start at a table, for as long as a module holds them.
---@type table<table, ddp.nn.Copies>
local latest_copies = setmetatable({}, { __mode = "kv" })

--- Copies start at each field's table, and at the first few tables below it that have this many entries.
local LEAST_SHARED_ENTRIES, MOST_SHARED_IN_FIELD = 64, 16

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
  if type(value) == "table" and not debug.getmetatable(value) then
    return type(value.state_dict) == "function"
  end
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
---@param libraries table<any, boolean>? the values of package.loaded, from a caller that asks about many tables
---@return boolean
function init_snapshot.is_state_table(value, libraries)
  if type(value) ~= "table" or init_snapshot.has_state_dict(value) then
    return generator.is_generator(value)
  end
  local metatable = debug.getmetatable(value)
  if metatable and rawget(metatable, "__mode") then
    return false
  end
  return type(next(value)) ~= "string" or not (libraries and libraries[value] or not libraries and is_library(value))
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

--- Whether a table's own entries are those of its copy.
---@param source table
---@param copy table
---@return boolean
local function has_same_entries(source, copy)
  local missing = 0
  for key, old in next, copy do
    local value = rawget(source, key)
    if not (rawequal(old, value) or init_snapshot.matches(old, value)) then
      return false
    end
    missing = missing + 1
  end
  for _ in next, source do
    missing = missing - 1
  end
  return missing == 0
end

---@class ddp.nn.Taking
---@field libraries table<any, boolean>
---@field is_current table<ddp.nn.Copies, boolean> those that were made or compared in this call
---@field members table<integer, boolean> the identities of the present module's

--- Whether the present module would get the same copies if it made them now.
---@param copies ddp.nn.Copies
---@param taking ddp.nn.Taking
---@return boolean
local function can_reuse(copies, taking)
  for identity, mark in next, copies.marks do
    if mark.is_member ~= (identity < 0 or taking.members[identity] == true) then
      return false
    end
  end
  for _, shared in ipairs(copies.shared) do
    if not can_reuse(shared, taking) then
      return false
    end
  end
  for source, copy in next, taking.is_current[copies] and {} or copies.tables do
    if not has_same_entries(source, copy) then
      return false
    end
  end
  return true
end

---@param source table
---@return boolean
local function is_large(source)
  local key
  for _ = 1, LEAST_SHARED_ENTRIES do
    key = next(source, key)
    if rawequal(key, nil) then
      return false
    end
  end
  return true
end

--- Copies `root` and what it leads to. `level` is 0 for a module's fields, 1 for a table in one, and 2 below that.
---@param root table
---@param level integer
---@param taking ddp.nn.Taking
---@return ddp.nn.Copies
local function copy_from(root, level, taking)
  local tables, marks, shared, is_shared, waiting = { [root] = {} }, {}, {}, {}, { root }
  local function follow(value)
    if level == 0 or (level == 1 and #shared < MOST_SHARED_IN_FIELD and is_large(value)) then
      local copies = latest_copies[value]
      copies = copies and can_reuse(copies, taking) and copies or copy_from(value, level + 1, taking)
      shared[#shared + 1], is_shared[value], latest_copies[value], taking.is_current[copies] =
        copies, true, copies, true
    else
      tables[value], waiting[#waiting + 1] = {}, value
    end
  end
  while waiting[1] do
    local source = table.remove(waiting)
    local copy = tables[source]
    for key, value in next, source do
      local identity = (type(value) == "table" or type(value) == "cdata") and identity_of(value)
      if identity then
        marks[identity] = marks[identity] or new_mark(value, identity, identity < 0 or taking.members[identity] == true)
      elseif type(value) == "table" and not (tables[value] or is_shared[value]) then
        if init_snapshot.is_state_table(value, taking.libraries) then
          follow(value)
        end
      end
      copy[key] = identity and marks[identity] or value
    end
  end
  return { tables = tables, marks = marks, shared = shared }
end

--- Lists all the shared copies, however deep.
---@param copies ddp.nn.Copies
---@param list ddp.nn.Copies[]
---@return ddp.nn.Copies[] list
local function list_shared(copies, list)
  for _, shared in ipairs(copies.shared) do
    list[#list + 1] = shared
    list_shared(shared, list)
  end
  return list
end

---@param snapshot ddp.nn.Copies
---@param name "tables"|"marks"
local function index_shared(snapshot, name)
  local list = list_shared(snapshot, {})
  setmetatable(snapshot[name], {
    __index = function(_, key)
      for _, shared in ipairs(list) do
        if shared[name][key] then
          return shared[name][key]
        end
      end
      return nil
    end,
  })
end

---@param record ddp.nn.Record
---@param is_alone boolean?
---@param taking ddp.nn.Taking
local function take(record, is_alone, taking)
  local members = {}
  for _, member in ipairs(record.members) do
    local identity = assert(identity_of(member.value))
    members[identity] = true
    if identity < -record[RECORD] and not is_alone then
      take(member.value[RECORD], false, taking)
    end
  end
  taking.members = members
  local own = init_snapshot.fields_of(record)
  local snapshot = copy_from(own, 0, taking) --[[@as ddp.nn.InitSnapshot]]
  snapshot.fields, snapshot.tables[own] = snapshot.tables[own], nil
  if snapshot.shared[1] then
    index_shared(snapshot, "tables")
    index_shared(snapshot, "marks")
  end
  for identity in next, members do
    snapshot.marks[identity] = snapshot.marks[identity] or new_mark(nil, identity, true)
  end
  record.init_snapshot = snapshot
end

--- Takes a module's snapshot, and takes again those of the submodules that its `init` made and may have changed.
---@param record ddp.nn.Record
---@param is_alone boolean? leaves those as they are
function init_snapshot.take(record, is_alone)
  local libraries = {}
  for _, library in next, package.loaded do
    libraries[library] = true
  end
  take(record, is_alone, { libraries = libraries, is_current = {}, members = {} })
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
    if not has_same_entries(source, copy) then
      return true
    end
    for _, old in next, copy do
      if type(old) == "table" and not seen[old] and snapshot.tables[old] then
        seen[old], waiting[#waiting + 1] = true, old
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
  local identities, versions, counterparts, snapshot = {}, {}, {}, { tables = {}, marks = {}, shared = {} }
  local all = list_shared(old, { old })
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
  local old_tables = {}
  for _, part in ipairs(all) do
    for original, entries in next, part.tables do
      look_at(original)
      -- One that the module has let go of was not copied.
      old_tables[original], counterparts[original] = entries, copies[original] or {}
    end
  end
  for _, part in ipairs(all) do
    for identity, mark in next, part.marks do
      local new = setmetatable({}, Mark)
      TableSnapshot.overwrite(new, mark)
      new.identity, new.version = identities[identity] or identity, versions[identity]
      snapshot.marks[new.identity], counterparts[mark] = new, new
    end
  end
  local function translated(entries)
    local new = {}
    for key, value in next, entries do
      new[key] = type(value) == "table" and (counterparts[value] or copies[value]) or value
    end
    return new
  end
  for original, entries in next, old_tables do
    snapshot.tables[counterparts[original]] = translated(entries)
  end
  snapshot.fields, record.init_snapshot = translated(old.fields), snapshot
end

return init_snapshot
