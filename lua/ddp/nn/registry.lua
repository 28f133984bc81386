--- What each module holds: its parameters, buffers and submodules, which are its members.
---
--- A module is an empty table, so that every assignment to it is seen. Its metatable is its record, and its fields
--- live in `record.fields`. Members in plain tables, and numbered children (which sit in the module itself, for `#`
--- and ipairs), are indirect: they can change without an assignment to the module. So modules that have them are
--- searched again before each traversal, and at each `registry.poll`.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")

---@alias ddp.nn.Kind "parameter"|"buffer"|"module"
---@alias ddp.nn.BufferPolicy "check"|"broadcast"|"mean"|"none"

---@class ddp.nn.Member
---@field name string
---@field kind ddp.nn.Kind
---@field value any

---@class ddp.nn.Record
---@field module ddp.nn.Module
---@field class ddp.nn.Module
---@field fields table<any, any>
---@field order string[] the fields that are members or plain tables, in the order of assignment
---@field kinds table<string, ddp.nn.Kind|"table"> what each of those is
---@field members ddp.nn.Member[] appended to, or replaced whole
---@field indirect table<any, boolean> the members in plain tables and the numbered ones
---@field indirect_count integer
---@field last_position integer of the numbered children
---@field polls_to_skip integer
---@field made_when_polled integer
---@field is_tracked boolean calls take the slow path
---@field is_fresh boolean it is made, but has not been called
---@field running string|false the innermost tracked method that is running
---@field hooks table<string, function[]>
---@field init_snapshot ddp.nn.InitSnapshot?
---@field wrapper ddp.nn.Wrapper?
---@field device string? of the last `to`, for parameters that are made later
---@field dtype string?
---@field buffer_slots table<string, table>? the options of each name that register_buffer was given
---@field is_lazy boolean? it has parameters_for and take_parameters, as LazyLinear does

---@class ddp.nn.registry
local registry = {
  --- The key under which a module, or a proxy that passes reads on to one, gives its record.
  RECORD = {},
  --- Grows whenever a module gains, loses or replaces a buffer.
  buffer_changes = 0,
  --- Counts the modules, parameters and buffers that were made.
  made = 0,
  --- Counts the calls of `to`.
  conversions = 0,
  --- Counts the wrappers that were attached.
  wrappers = 0,
  --- By table and key: the tensors that others stand in for (see ddp.nn.stand_ins). They are still the members.
  ---@type table<table, table<any, ddp.Tensor>>
  displaced = {},
}

local RECORD = registry.RECORD
local ENTRIES_PER_POLL = 256

local changes = 0
local polled = setmetatable({}, { __mode = "k" })
local buffer_handles = setmetatable({}, { __mode = "v" })
local buffer_options = setmetatable({}, { __mode = "k" })
local declared_buffers = setmetatable({}, { __mode = "k" })

--- What a table holds under a key when nothing stands in for it.
---@param holder table
---@param key any
---@return any
local function registered(holder, key)
  local displaced = registry.displaced[holder]
  return displaced and displaced[key] or rawget(holder, key)
end
registry.registered = registered

---@param value any
---@return ddp.nn.Record?
function registry.record_of(value)
  if type(value) ~= "table" then
    return nil
  end
  local record = value[RECORD]
  -- A table may answer every key with a default.
  return type(record) == "table" and rawget(record, RECORD) and record or nil
end

--- Marks a tensor as a buffer. A declared one registers itself wherever it is assigned.
---@param tensor ddp.Tensor
---@param options { sync: ddp.nn.BufferPolicy, persistent: boolean }
---@param is_declared boolean
function registry.mark_buffer(tensor, options, is_declared)
  buffer_handles[tensor.id], buffer_options[tensor] = tensor, options
  if is_declared then
    declared_buffers[tensor], registry.made = true, registry.made + 1
  end
end

---@param tensor ddp.Tensor
---@return { sync: ddp.nn.BufferPolicy, persistent: boolean }?
function registry.buffer_options(tensor)
  return buffer_options[tensor] or buffer_options[buffer_handles[tensor.id] or false]
end

--- How a buffer is kept in step across ranks; nil for any other tensor.
---@param tensor ddp.Tensor
---@return ddp.nn.BufferPolicy?
function registry.buffer_policy(tensor)
  local options = registry.buffer_options(tensor)
  return options and options.sync
end

--- "table" is a plain table, which may hold members. Tables with other metatables are never searched.
---@param value any
---@return ddp.nn.Kind|"table"|nil
local function kind_of(value)
  local kind = type(value)
  if kind == "table" then
    if getmetatable(value) == nil then
      return "table"
    end
    return registry.record_of(value) and "module" or nil
  elseif kind == "cdata" and handle.is_tensor(value) then
    return value.is_parameter and "parameter" or declared_buffers[value] and "buffer" or nil
  end
  return nil
end
registry.kind_of = kind_of

--- Counts the members in a table, and the entries looked at. A member that is not in `known` counts as infinitely many.
---@param source table
---@param known table<any, boolean>
---@param above table<table, boolean>? the tables that this one is inside
---@return number members
---@return integer entries
local function count_members(source, known, above)
  local members, entries, displaced = 0, 0, registry.displaced[source]
  for key, held in next, source do
    local value = displaced and displaced[key] or held
    local kind = kind_of(value)
    entries = entries + 1
    if kind == "table" then
      above = above or {}
      above[source] = true
      if not above[value] then
        local inner_members, inner_entries = count_members(value, known, above)
        members, entries = members + inner_members, entries + inner_entries
      end
    elseif kind then
      members = members + (known[value] and 1 or math.huge)
    end
  end
  return members, entries
end

local NOTHING = {}

---@param source table
---@return boolean
function registry.holds_members(source)
  return count_members(source, NOTHING) > 0
end

---@param first string|integer
---@param second string|integer
---@return boolean
local function key_precedes(first, second)
  if type(first) ~= type(second) then
    return type(first) == "number"
  end
  return first < second
end

--- Appends the members in a table: positions first, named from 0 as in a ModuleList, then names in sorted order.
---@param source table
---@param prefix string
---@param found ddp.nn.Member[]
---@param seen table<table, boolean>
local function collect(source, prefix, found, seen)
  seen[source] = true
  local keys = {}
  for key in next, source do
    local value = registered(source, key)
    local kind = kind_of(value)
    if kind and (kind ~= "table" or (not seen[value] and registry.holds_members(value))) then
      local is_position = type(key) == "number" and key >= 1 and key % 1 == 0
      if not is_position and (type(key) ~= "string" or not key:find("^[^.]+$")) then
        errors.raise(
          "cannot register the %s at %s[%s]: give it a position from 1, or a name without dots, "
            .. "so that all ranks agree on its name",
          kind == "table" and "members" or kind,
          prefix == "" and "self" or prefix:sub(1, -2),
          errors.describe(key)
        )
      end
      keys[#keys + 1] = key
    end
  end
  table.sort(keys, key_precedes)
  for _, key in ipairs(keys) do
    local name, value = prefix .. (type(key) == "number" and key - 1 or key), registered(source, key)
    local kind = kind_of(value)
    if kind ~= "table" then
      ---@cast kind ddp.nn.Kind
      found[#found + 1] = { name = name, kind = kind, value = value }
    elseif not seen[value] then
      collect(value, name .. ".", found, seen)
    end
  end
end

--- Whether two lists differ in their buffers, or else in their other members.
---@param old ddp.nn.Member[]
---@param new ddp.nn.Member[]
---@param in_buffers boolean
---@return boolean
local function differ(old, new, in_buffers)
  local function advance(list, position)
    repeat
      position = position + 1
    until not list[position] or (list[position].kind == "buffer") == in_buffers
    return position
  end
  local i, j = advance(old, 0), advance(new, 0)
  while old[i] and new[j] and old[i].name == new[j].name and rawequal(old[i].value, new[j].value) do
    i, j = advance(old, i), advance(new, j)
  end
  return old[i] ~= nil or new[j] ~= nil
end

---@param record ddp.nn.Record
---@param in_buffers boolean
---@param in_others boolean
local function report_change(record, in_buffers, in_others)
  registry.buffer_changes = registry.buffer_changes + (in_buffers and 1 or 0)
  changes = changes + (in_others and 1 or 0)
  if record.wrapper and (in_buffers or in_others) then
    record.wrapper:members_changed(record, not in_others)
  end
end

--- Lists a module's members afresh, and reports any change.
---@param record ddp.nn.Record
function registry.refresh(record)
  local members, indirect, indirect_count = {}, {}, 0
  local function add_indirect(source, prefix)
    local found = {}
    collect(source, prefix, found, {})
    for _, member in ipairs(found) do
      members[#members + 1], indirect[member.value], indirect_count = member, true, indirect_count + 1
    end
  end
  add_indirect(record.module, "")
  -- Lua does not show an assignment to a position that is taken, so the tensor could not be made a parameter.
  for position = 1, record.class.makes_parameters and #record.module or 0 do
    if handle.is_tensor(record.module[position]) and not kind_of(registered(record.module, position)) then
      errors.raise(
        "%s: entry %d was replaced by a plain tensor; assign an nn.Parameter",
        record.class.class_name,
        position
      )
    end
  end
  for _, name in ipairs(record.order) do
    local kind, value = record.kinds[name], registered(record.fields, name)
    if kind == "table" then
      add_indirect(value, name .. ".")
    else
      members[#members + 1] = { name = name, kind = kind, value = value }
    end
  end

  local buffers_differ, others_differ = differ(record.members, members, true), differ(record.members, members, false)
  record.members, record.indirect, record.indirect_count = members, indirect, indirect_count
  record.last_position = table.maxn(record.module)
  report_change(record, buffers_differ, others_differ)
end

--- Adds a member whose name is last in the order. Listing all afresh for each would take quadratic time.
---@param record ddp.nn.Record
---@param member ddp.nn.Member
function registry.append(record, member)
  if polled[record] and record.wrapper then
    registry.refresh(record)
  else
    record.members[#record.members + 1] = member
    report_change(record, member.kind == "buffer", member.kind ~= "buffer")
  end
end

--- The same for a value that a module was given at `position`, which is quick if it is a child that follows the last.
---@param record ddp.nn.Record
---@param position integer
function registry.note_numbered(record, position)
  local child = rawget(record.module, position)
  polled[record] = true
  if record.wrapper or #record.order > 0 or position ~= record.last_position + 1 or kind_of(child) ~= "module" then
    registry.refresh(record)
    return
  end
  record.indirect[child], record.indirect_count, record.last_position = true, record.indirect_count + 1, position
  registry.append(record, { name = tostring(position - 1), kind = "module", value = child })
end

---@param record ddp.nn.Record
function registry.keep_polling(record)
  polled[record] = true
end

--- A module's own members as they are now, in order.
---@param record ddp.nn.Record
---@return ddp.nn.Member[]
function registry.members(record)
  -- table.insert can give any module numbered children.
  if polled[record] or next(record.module) ~= nil then
    polled[record] = true
    registry.refresh(record)
  end
  return record.members
end

--- Whether the indirect members changed. Large tables of data are searched less often, unless a new member may exist.
---@param record ddp.nn.Record
---@return boolean
local function is_stale(record)
  if record.polls_to_skip > 0 and record.made_when_polled == registry.made then
    record.polls_to_skip = record.polls_to_skip - 1
    return false
  end
  local members, entries = count_members(record.module, record.indirect)
  for _, name in ipairs(record.order) do
    if record.kinds[name] == "table" then
      local more_members, more_entries = count_members(record.fields[name], record.indirect)
      members, entries = members + more_members, entries + more_entries
    end
  end
  record.polls_to_skip, record.made_when_polled = math.floor(entries / ENTRIES_PER_POLL), registry.made
  return members ~= record.indirect_count
end

---@param first ddp.nn.Record
---@param second ddp.nn.Record
---@return boolean
local function was_made_before(first, second)
  return first[RECORD] < second[RECORD]
end

--- Looks for changes among the indirect members.
---@return integer changes grows whenever a module gains or loses a parameter or a submodule
function registry.poll()
  local stale
  for record in next, polled do
    if is_stale(record) then
      stale = stale or {}
      stale[#stale + 1] = record
    end
  end
  if stale then
    -- A wrapper may answer a change with a collective, so all ranks take them in one order.
    table.sort(stale, was_made_before)
    for _, record in ipairs(stale) do
      -- A table that is refused belongs to one model, which says so when it is next traversed.
      if record.wrapper then
        registry.refresh(record)
      elseif not pcall(registry.refresh, record) then
        changes = changes + 1
      end
    end
  end
  return changes
end

return registry
