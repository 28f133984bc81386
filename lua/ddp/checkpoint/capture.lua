--- Turns what one rank gives to `save` into named tensors. It changes no object and sends nothing.
local Module = require("ddp.nn.module")
local Optimizer = require("ddp.optim.optimizer")
local codec = require("ddp.checkpoint.codec")
local discovery = require("ddp.checkpoint.discovery")
local errors = require("ddp.internal.errors")
local first_use = require("ddp.checkpoint.first_use")
local generator = require("ddp.internal.generator")
local gradients = require("ddp.checkpoint.gradients")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local placement = require("ddp.checkpoint.placement")
local random = require("ddp.checkpoint.random")
local registry = require("ddp.nn.registry")

local C = require("ddp.internal.native").C
local shapes = require("ddp.internal.shape")

---@class ddp.checkpoint.Capture
---@field writer ddp.checkpoint.Writer
---@field root table the description
---@field modules table<ddp.nn.Record, table>
---@field visits { record: ddp.nn.Record, path: string, is_late: boolean }[]
---@field tensors ddp.Tensor[] the members, and those among the plain values
---@field sharded table<integer, boolean> the ids of the members whose model is sharded
---@field left_out table<integer, string> the digests of frozen parameters, by id
---@field warnings string[]
local Capture = {}
Capture.__index = Capture

--- A tensor is named after the first place in which it is found.
---@param tensor ddp.Tensor
---@param place string
function Capture:name(tensor, place)
  if not self.writer.places[tensor.id] then
    self.writer.places[tensor.id], self.tensors[#self.tensors + 1] = place, tensor
  end
end

--- The description of a module, so far without its plain fields.
---@param record ddp.nn.Record
---@param path string
---@param is_late boolean whether a loading script may lack it
---@return table
function Capture:module(record, path, is_late)
  if self.modules[record] then
    return self.modules[record]
  end
  local saved = { class = record.class.class_name, members = {}, fields = {} }
  first_use.note(record)
  saved.cleared, saved.incomplete = {}, {}
  saved.carried = {} -- Version 1 requires it, but nothing reads it.
  self.modules[record], self.visits[#self.visits + 1] = saved, { record = record, path = path, is_late = is_late }
  self.writer.substitutes[record.module], saved.is_lazy = saved, record.is_lazy
  for _, member in ipairs(registry.members(record)) do
    local name, value, place = member.name, member.value, codec.name_within(path, member.name)
    local entry = { name = name, is_late = not init_snapshot.is_original(record, value) or nil }
    entry.key = record.kinds[name] and name or name:find("^%d+$") and name + 1 or nil
    if member.kind == "module" then
      entry.module = self:module(value[registry.RECORD], place, is_late or entry.is_late == true)
      self.writer.substitutes[value] = entry.module
    elseif self.left_out[value.id] then
      local weight = self.writer.substitutes[value.id] or { digest = self.left_out[value.id] }
      entry.weight, self.writer.substitutes[value.id], saved.frozen = weight, weight, saved.frozen or {}
      entry.is_late = entry.is_late or (record.init_snapshot.fields[name] == nil) or nil
      table.insert(saved.frozen, entry)
    else
      -- A tensor that `init` made may have gained a name since, as a weight does under spectral norm.
      entry.is_late = entry.is_late or (record.kinds[name] and record.init_snapshot.fields[name] == nil) or nil
      local options = member.kind == "buffer" and registry.buffer_options(value) or { persistent = true }
      local key = options.sync and placement.buffer_key(record, name)
      entry.tensor, entry.is_transient = value, not options.persistent or nil
      entry.sync, entry.is_checked = options.sync, options.sync == "check" or nil
      if entry.is_checked then
        entry.sync = "broadcast" -- Version 1 has no other word for a buffer that ranks share.
      end
      entry.is_settled = key and C.ddp_replica_is_settled(handle.pointer(key)) or nil
      self.sharded[value.id] = self.sharded[value.id] or placement.is_sharded(record) or nil
      self:name(value, options.persistent and place or "fields/" .. place)
    end
    saved.members[#saved.members + 1] = (entry.module or entry.tensor) and entry
  end
  return saved
end

--- Whether the entries of a table can be stored.
---@param value any
---@return boolean
local function has_storable_entries(value)
  if not init_snapshot.is_state_table(value) then
    return false
  end
  for key in next, value do
    if not codec.is_key(key) then
      return false
    end
  end
  return true
end

--- Prepares a field for the writer. Returns what it holds that cannot be stored, unless `init` left that there. Of an
--- object that `init` did not make, only the entries are stored, for the one that the loading script puts in its place.
---@param record ddp.nn.Record
---@param key string|integer
---@param value any
---@return string? new
---@return string? any
function Capture:scan(record, key, value)
  local substitutes, snapshot = self.writer.substitutes, record.init_snapshot or { fields = {}, tables = {} }
  local waiting, seen, new, any = { { value = value, old = snapshot.fields[key] } }, {}, nil, nil
  for _, item in ipairs(waiting) do
    local current = item.value
    local is_tensor = handle.is_tensor(current) and current.impl ~= nil and not current.is_sparse
    -- A generator that the script gives too is stored as that object.
    local is_object = generator.is_generator(current) and (substitutes[current] or current) ~= current
    local has_entries = not (is_tensor or is_object) and has_storable_entries(current)
    local is_table = has_entries and (shapes.is_plain(current) or init_snapshot.is_original(record, current))
    if (is_tensor or is_table) and init_snapshot.is_original(record, current) then
      table.insert(self.root.originals, current)
    end
    local entries = has_entries and {} or nil
    for _, inner in ipairs(entries and codec.sorted_keys(current) or {}) do
      local entry = rawget(current, inner)
      entries[inner] = entry
      if not codec.is_key(entry) and not seen[entry] then
        seen[entry], waiting[#waiting + 1] = true, { value = entry, old = (snapshot.tables[current] or {})[inner] }
      end
    end
    if is_table then
      substitutes[current] = current
    elseif not is_tensor and not codec.is_key(current) then
      if not substitutes[current] then
        substitutes[current] = { unstorable = type(current) == "function" and "a function" or "an object" }
        substitutes[current].entries = entries
        table.insert(self.root.unstorable, substitutes[current])
      end
      local what = rawget(substitutes[current], "unstorable")
      any, new = any or what, new or not rawequal(item.old, current) and what or nil
    end
  end
  return new, any
end

---@param visit { record: ddp.nn.Record, path: string, is_late: boolean }
function Capture:fields(visit)
  local record, saved = visit.record, self.modules[visit.record]
  local fields, initial, is_member = init_snapshot.fields_of(record), {}, {}
  for _, members in ipairs({ saved.members, saved.frozen }) do
    for _, member in ipairs(members) do
      is_member[member.key or false] = true
    end
  end
  for _, key in ipairs(codec.sorted_keys(fields)) do
    local value, place = fields[key], codec.name_within(visit.path, key)
    local has_changed = not is_member[key] and init_snapshot.has_changed(record, key, value)
    if has_changed or (visit.is_late and not is_member[key]) then
      local new, any = self:scan(record, key, value)
      saved.obstacle = saved.obstacle or any and ("its field %s holds %s"):format(key, any)
      if has_changed then
        saved.fields[key] = value
      else
        initial[key] = value
      end
      if new then
        saved.incomplete[key] = new
        local message = "%s has been given %s, which loading cannot make; set it again before loading"
        table.insert(self.warnings, message:format(place, new))
      end
    end
  end
  for key in pairs(record.init_snapshot and record.init_snapshot.fields or {}) do
    saved.cleared[key] = type(fields[key]) == "nil" or nil
  end
  local hooks = record.hooks
  saved.obstacle = saved.obstacle or #hooks.before + #hooks.after + #hooks.reset > 0 and "it has hooks" or nil
  saved.obstacle, saved.initial = visit.is_late and saved.obstacle or nil, visit.is_late and initial or nil
  self.writer.places[saved.fields], self.writer.places[initial] = "fields/" .. visit.path, "fields/" .. visit.path
end

--- For each position in an optimiser's state dict, the parameter, if the checkpoint holds it.
---@param optimizer ddp.optim.Optimizer
---@return table<integer, ddp.Tensor>
function Capture:parameters_of(optimizer)
  local parameters, position = {}, 0
  for _, group in ipairs(optimizer.param_groups) do
    for _, parameter in ipairs(group.params) do
      position = position + 1
      parameters[position] = self.writer.places[parameter.id] and parameter or nil
    end
  end
  return parameters
end

---@param found ddp.checkpoint.Found
---@return table
function Capture:object(found)
  local value, saved, record = found.value, { path = found.path }, registry.record_of(found.value)
  if record then
    local device, dtype = placement.of(record)
    saved.module = self:module(record, found.path, false)
    saved.module.on_gpu, saved.module.dtype = device and device ~= "cpu", dtype
  end
  if not record or value.state_dict ~= Module.state_dict then
    saved.state = value:state_dict()
    local identity = handle.is_tensor(saved.state) and saved.state.id or type(saved.state) == "table" and saved.state
    self.writer.places[identity or saved] = record and "state/" .. found.path or found.path
  end
  self.writer.substitutes[value] = saved.module or saved
  return saved
end

--- Stores the objects in a module's fields, but for those that the script gives or an earlier module holds.
---@param visit { record: ddp.nn.Record, path: string }
---@param found ddp.checkpoint.Found[] gains them, in the order of `root.objects`
function Capture:held_objects(visit, found)
  local saved = self.modules[visit.record]
  for _, entry in ipairs(discovery.held_by(visit.record)) do
    if not self.writer.substitutes[entry.value] then
      local held = { path = visit.path .. "." .. entry.path, value = entry.value }
      if type(entry.value.load_state_dict) ~= "function" then
        errors.raise("%s has state_dict, but no load_state_dict, so its state could not be loaded", held.path)
      end
      local object = self:object(held)
      object.field, saved.held = entry.path, saved.held or {}
      table.insert(saved.held, object)
      found[#found + 1], self.root.objects[#found + 1] = held, object
    end
  end
end

---@param given table
---@param left_out table<integer, string>
---@return table<string, ddp.Tensor> tensors
---@return string[] warnings
return function(given, left_out)
  local writer, found, tensors = codec.writer(), discovery.find(given, true)
  local root = { values = {}, objects = {}, originals = {}, unstorable = {} }
  local self = setmetatable({ writer = writer, root = root, modules = {}, visits = {}, tensors = {} }, Capture)
  self.warnings, self.sharded, self.left_out = {}, {}, left_out
  for position, entry in ipairs(found) do
    root.objects[position] = self:object(entry)
  end
  for _, visit in ipairs(self.visits) do
    self:held_objects(visit, found)
  end
  for _, entry in ipairs(tensors) do
    self:name(entry.value, entry.path)
  end
  for position, entry in ipairs(found) do
    root.objects[position].parameters = Optimizer.is_optimizer(entry.value) and self:parameters_of(entry.value) or nil
  end
  for _, visit in ipairs(self.visits) do
    self:fields(visit)
  end
  root.values, root.gradients = given, gradients.capture(writer, self.tensors, self.sharded)
  writer:describe("checkpoint/description", root)
  writer:describe("checkpoint/random", random.capture())
  return writer.tensors, self.warnings
end
