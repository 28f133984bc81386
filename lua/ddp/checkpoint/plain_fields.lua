--- Restores a module's plain fields: those that are not parameters, buffers or submodules. A field that was saved takes
--- its saved value. One that was not saved, because it had not changed since `init`, is reset from the init snapshot.
local codec = require("ddp.checkpoint.codec")
local errors = require("ddp.internal.errors")
local init_snapshot = require("ddp.nn.init_snapshot")
local registry = require("ddp.nn.registry")
local shapes = require("ddp.internal.shape")

local plain_fields = {}

--- The value that `init` left in a field. Tables are restored in place; a dry run only checks that this is possible.
---@param record ddp.nn.Record
---@param old any from the init snapshot
---@param present any
---@param context { place: string, seen: table, is_dry_run: boolean }
---@return any
local function reverted(record, old, present, context)
  local mark, copy = init_snapshot.mark_in(old), record.init_snapshot.tables[old]
  if mark and not mark.is_member and not init_snapshot.matches(old, present) then
    if not mark.copy then
      local message = "%s has changed since init, but had not when it was saved; load into a new model"
      errors.raise(message, context.place)
    elseif not context.is_dry_run then
      local restored = init_snapshot.is_original(record, present)
        and present.id == mark.identity
        and present:copy_(mark.copy)
      return restored or mark.copy:clone()
    end
  elseif copy and not context.seen[old] then
    context.seen[old] = true
    for key in next, context.is_dry_run and {} or old do
      if copy[key] == nil then
        rawset(old, key, nil)
      end
    end
    for key, inner in next, copy do
      local value = reverted(record, inner, rawget(old, key), context)
      if not context.is_dry_run then
        rawset(old, key, value)
      end
    end
  end
  if mark then
    return present
  end
  return old
end

--- Whether a value is, or holds, something that only the script can have put there.
---@param value any
---@param seen table
---@return boolean
local function is_from_script(value, seen)
  if init_snapshot.is_state_table(value) and shapes.is_plain(value) then
    for _, inner in next, seen[value] and {} or value do
      seen[value] = true
      if is_from_script(inner, seen) then
        return true
      end
    end
    return false
  end
  return type(value) == "function" or (type(value) == "table" and not registry.record_of(value))
end

--- The name of a place in a field where a function or an object was saved, and where the script has put nothing.
---@param loading ddp.checkpoint.Loading
---@param saved any
---@param present any
---@param place string
---@return string?
local function empty_place(loading, saved, present, place)
  local waiting, seen = { { saved = saved, present = present, place = place } }, {}
  for _, item in ipairs(waiting) do
    local form = loading.forms[item.saved]
    if form == "unstorable" and type(item.present) == "nil" then
      return item.place
    end
    local entries = form == "unstorable" and loading.takes_entries(item.saved, item.present) and item.saved.entries
      or not form and type(item.saved) == "table" and not codec.is_stored(item.saved) and item.saved
      or {}
    local holder = type(item.present) == "table" and item.present or {}
    for _, key in ipairs(not seen[entries] and codec.sorted_keys(entries) or {}) do
      seen[entries] = true
      if type(entries[key]) == "table" then
        waiting[#waiting + 1] =
          { saved = entries[key], present = rawget(holder, key), place = codec.name_within(item.place, key) }
      end
    end
  end
  return nil
end

--- Decides what becomes of each field.
---@param loading ddp.checkpoint.Loading
---@param match ddp.checkpoint.Match
function plain_fields.plan(loading, match)
  local record, saved = match.record, match.saved
  local present, snapshot = init_snapshot.fields_of(record), record.init_snapshot and record.init_snapshot.fields or {}
  for _, key in ipairs(codec.sorted_keys(saved.fields)) do
    local place, has_changed = codec.name_within(match.path, key), init_snapshot.has_changed(record, key, present[key])
    if not (type(key) == "string" or (type(key) == "number" and key >= 1 and key % 1 == 0)) then
      errors.raise("%s is no name of a field", place)
    end
    match.taken[key] = true
    local lacking = saved.incomplete[key]
    local empty = lacking and empty_place(loading, saved.fields[key], present[key], place)
    if empty then
      local message = "%s held %s, which loading cannot make; set it again before loading, or to false to do without"
      errors.raise(message, empty, tostring(lacking))
    elseif lacking and not has_changed then
      local message = "%s had been given %s, which loading cannot make, in place of init's; set it again before loading"
      errors.raise(message, place, tostring(lacking))
    end
  end
  for _, source in ipairs(record.init_snapshot and { present, snapshot } or {}) do
    for key in pairs(source) do
      local value, mark = present[key], init_snapshot.mark_in(snapshot[key])
      local is_member = match.member_keys[key] or (mark and mark.is_member)
      if
        not (is_member or match.taken[key] or saved.cleared[key]) and init_snapshot.has_changed(record, key, value)
      then
        match.reverted[key] = not is_from_script(value, {}) or init_snapshot.is_original(record, value) or nil
      end
    end
  end
  for key in pairs(match.reverted) do
    reverted(
      record,
      snapshot[key],
      present[key],
      { place = codec.name_within(match.path, key), seen = {}, is_dry_run = true }
    )
  end
end

--- Assigns a field, whatever it held. A function is already as the module keeps it.
---@param record ddp.nn.Record
---@param key string|integer
---@param value any
function plain_fields.assign(record, key, value)
  local kind = record.kinds[key]
  if kind and kind ~= "table" and not registry.kind_of(value) or type(value) == "function" then
    record.module[key] = nil
  end
  if type(key) == "number" then
    rawset(record.module, key, value)
  elseif type(value) == "function" then
    record.fields[key] = value
  else
    record.module[key] = value
  end
end

--- Gives a module the fields of a saved table.
---@param loading ddp.checkpoint.Loading
---@param match ddp.checkpoint.Match
---@param values table
---@param keys table the set of those to take
function plain_fields.take(loading, match, values, keys)
  local record, present = match.record, init_snapshot.fields_of(match.record)
  -- What `init` made comes first, so that other fields which lead to it find it in its place.
  for _, are_original in ipairs({ true, false }) do
    for _, key in ipairs(codec.sorted_keys(keys)) do
      if init_snapshot.is_original(record, present[key]) == are_original then
        local field = { record = record, move = match.move, present = present[key] }
        plain_fields.assign(record, key, loading:realize(values[key], field))
      end
    end
  end
end

--- Drops the fields that were nil, and puts back those that were as after `init`.
---@param match ddp.checkpoint.Match
function plain_fields.clear(match)
  local record, present = match.record, init_snapshot.fields_of(match.record)
  for _, key in ipairs(codec.sorted_keys(match.reverted)) do
    local context = { place = match.path, seen = {}, is_dry_run = false }
    plain_fields.assign(record, key, reverted(record, record.init_snapshot.fields[key], present[key], context))
  end
  for key in pairs(present) do
    if match.saved.cleared[key] or match.dropped[key] then
      plain_fields.assign(record, key, nil)
    end
  end
end

return plain_fields
