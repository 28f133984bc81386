--- Matches saved modules with the script's, and adds or removes the members that they gained or lost after `init`.
--- A member is a parameter, a buffer or a submodule.
---
--- A member is *late* if it was not there when its module's `init` ended. Only a late one is made anew; any other
--- that does not fit means that the script has built another model.
local Buffer = require("ddp.nn.buffer")
local Parameter = require("ddp.nn.parameter")
local call_site = require("ddp.internal.call_site")
local class = require("ddp.nn.class")
local codec = require("ddp.checkpoint.codec")
local errors = require("ddp.internal.errors")
local first_use = require("ddp.checkpoint.first_use")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local nn = require("ddp.nn")
local operators = require("ddp.internal.operators")
local placement = require("ddp.checkpoint.placement")
local plain_fields = require("ddp.checkpoint.plain_fields")
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")

-- A checkpoint may name the classes and the rules of computed weights before the script has used any.
require("ddp.nn.utils")

local C = require("ddp.internal.native").C

local modules = {}

local DEEPEST = 1000

--- A saved module, its live one, and what is to be done to that. The sets hold the keys of fields.
---@class ddp.checkpoint.Match
---@field saved table
---@field record ddp.nn.Record
---@field path string
---@field move ddp.checkpoint.Move
---@field is_blank boolean whether loading has made it
---@field assigned { member: table, value: any }[]
---@field member_keys table
---@field taken table
---@field reverted table
---@field dropped table

---@class ddp.checkpoint.ModulePlan
---@field loading ddp.checkpoint.Loading
---@field matches ddp.checkpoint.Match[] children first
---@field lacking { match: ddp.checkpoint.Match, member: table, place: string }[] frozen members that the script lacks
---@field seen table<ddp.nn.Record, table<table, boolean>>
local Plan = {}
Plan.__index = Plan

---@param loading ddp.checkpoint.Loading
---@return ddp.checkpoint.ModulePlan
function modules.plan(loading)
  return setmetatable({ loading = loading, matches = {}, seen = {}, lacking = {} }, Plan)
end

---@param saved table a module
---@param seen table
---@return boolean
local function has_tensors(saved, seen)
  seen[saved] = true
  for _, member in ipairs(saved.members) do
    if member.tensor or (not seen[member.module] and has_tensors(member.module, seen)) then
      return true
    end
  end
  return saved.frozen ~= nil
end

--- A module of the saved class, whose `init` has not run and will not.
---@param saved table
---@param place string
---@param holder ddp.nn.Record
---@return ddp.nn.Record
local function blank_for(saved, place, holder)
  -- The library's classes are defined when they are first asked for.
  local made = class.named(saved.class) or nn[saved.class]
  local obstacle = saved.obstacle or not saved.initial and "it is shared with a part that the script lacks"
  obstacle = obstacle or not class.is_class(made) and "the script has no such class"
  if obstacle then
    local message = "the %s %s was added after init, and cannot be made again because %s; add it before loading"
    errors.raise(message, saved.class, place, obstacle)
  end
  local record = class.blank(made)
  record.device, record.dtype, record.is_lazy = holder.device, holder.dtype, saved.is_lazy
  return record
end

---@private
---@param match ddp.checkpoint.Match
---@param member table
---@param present ddp.nn.Member?
---@param depth integer
function Plan:submodule(match, member, present, depth)
  local place, saved, known =
    codec.name_within(match.path, member.name), member.module, self.loading.live[member.module]
  local record = present and present.value[registry.RECORD]
  local is_replaced = present
    and record
    and member.is_late
    and record.class.class_name ~= saved.class
    and init_snapshot.is_original(match.record, present.value)
  if record and not is_replaced then
    self:module(saved, record, place, match.move, depth + 1)
  elseif member.is_late or match.is_blank then
    for _, parameter in ipairs(record and tree.tensors(record, "parameter") or {}) do
      self.loading.replaced[parameter.id] = true
    end
    record = known and known[registry.RECORD] or blank_for(saved, place, match.record)
    table.insert(match.assigned, { member = member, value = record.module })
    self:module(saved, record, place, match.move, depth + 1)
  elseif has_tensors(saved, {}) then
    errors.raise("it holds the %s %s, which the model lacks", saved.class, place)
  end
end

---@private
---@param match ddp.checkpoint.Match
---@param member table
---@param present ddp.nn.Member?
function Plan:tensor(match, member, present)
  local loading, stored, target = self.loading, member.tensor, present and present.value
  local place, known = codec.name_within(match.path, member.name), loading.live[stored]
  local is_original = target and init_snapshot.is_original(match.record, target)
  local fits = target and loading.fits(stored, target)
  -- A buffer that was assigned a split tensor is assigned one again.
  if fits and member.sync and member.is_late and member.key then
    fits = loading.is_split_alike(stored, target)
  end
  if (member.is_late or match.is_blank) and (not target or ((member.sync or is_original) and not fits)) then
    local tensor = known or loading.new_tensor(stored, match.move)
    if not known then
      tensor = member.sync and Buffer(tensor, member.is_checked and "check" or member.sync, not member.is_transient)
        or Parameter(tensor, stored.requires_grad == true)
      loading.created[tensor.id] = true
    end
    loading.replaced[target and target.id or 0] = true
    loading:plan_copy(stored, tensor)
    table.insert(match.assigned, { member = member, value = tensor })
  elseif member.is_late and known and known.id ~= target.id and is_original then
    loading.replaced[target.id] = true
    table.insert(match.assigned, { member = member, value = known })
  elseif not fits and (member.is_transient or (target and member.sync == "none" and loading.drops_rank_state)) then
    loading.skipped[stored] = true
  elseif target then
    loading:plan_copy(stored, target)
  else
    errors.raise("it holds %s, which the model lacks", place)
  end
  if loading.live[stored] and not member.sync and (match.move.is_sharded or placement.is_sharded(match.record)) then
    loading.sharded[loading.live[stored].id] = true
  end
end

local LEFT_OUT = "it leaves out the frozen %s, which %s; give the model its base weights before loading"

--- A parameter that the checkpoint leaves out is the script's to give.
---@private
---@param match ddp.checkpoint.Match
---@param member table
---@param present ddp.nn.Member?
function Plan:frozen(match, member, present)
  local place = codec.name_within(match.path, member.name)
  local target = present and present.kind == "parameter" and present.value
  if not target then
    table.insert(self.lacking, { match = match, member = member, place = place })
  elseif target.device == "meta" then
    errors.raise(LEFT_OUT, place, "is on meta here")
  else
    self.loading.live[member.weight] = target
    table.insert(self.loading.frozen, { place = place, target = target, digest = member.weight.digest })
  end
end

--- Once all models are matched: a frozen parameter that gained a further name after `init` gets that again.
function Plan:tie_frozen()
  for _, lacking in ipairs(self.lacking) do
    local target = lacking.member.is_late and self.loading.live[lacking.member.weight]
    if not target then
      errors.raise(LEFT_OUT, lacking.place, "the model lacks")
    end
    table.insert(lacking.match.assigned, { member = lacking.member, value = target })
  end
end

--- A member that the checkpoint lacks is removed, if the saved module had dropped it or had not gained it yet.
---@private
---@param match ddp.checkpoint.Match
---@param present ddp.nn.Member
---@param key string|integer
function Plan:surplus(match, present, key)
  local value, saved = present.value, match.saved
  local parameters = present.kind == "module" and tree.tensors(value[registry.RECORD], "parameter")
    or { present.kind == "parameter" and value or nil }
  local is_late = not init_snapshot.is_original(match.record, value)
  local is_gained = is_late and (present.kind == "buffer" or first_use.precedes(match.record, parameters))
  if saved.cleared[key] or (saved.fields[key] ~= nil and not is_late) or is_gained then
    match.dropped[key] = match.member_keys[key]
    for _, parameter in ipairs(parameters) do
      self.loading.replaced[parameter.id] = true
    end
  elseif #parameters > 0 or (present.kind == "buffer" and registry.buffer_options(value).persistent) then
    errors.raise("it lacks %s, which the model has", codec.name_within(match.path, present.name))
  end
end

--- The field that is a member or holds it, and whether it is the member itself.
---@param record ddp.nn.Record
---@param name string
---@return string|integer
---@return boolean
local function field_of(record, name)
  local first = name:match("^[^.]*")
  return not record.kinds[first] and tonumber(first) and tonumber(first) + 1 or first, first == name
end

---@param saved table
---@param record ddp.nn.Record
---@param path string
---@param move ddp.checkpoint.Move
---@param depth integer
function Plan:module(saved, record, path, move, depth)
  self.seen[record] = self.seen[record] or {}
  if self.seen[record][saved] then
    return
  elseif depth > DEEPEST then
    errors.raise("its modules are nested more than %d deep", DEEPEST)
  end
  self.seen[record][saved], self.loading.live[saved] = true, self.loading.live[saved] or record.module
  local match = { saved = saved, record = record, path = path, move = move, is_blank = not record.init_snapshot }
  match.assigned, match.member_keys, match.taken, match.reverted, match.dropped = {}, {}, {}, {}, {}
  local members, unmatched = registry.members(record), {}
  for _, present in ipairs(members) do
    local key, is_direct = field_of(record, present.name)
    unmatched[present.name], match.member_keys[key] = present, is_direct or nil
  end
  for _, member in ipairs(saved.members) do
    local present, kind = unmatched[member.name], member.module and "module" or member.sync and "buffer" or "parameter"
    if present and present.kind ~= kind then
      errors.raise("%s was saved as a %s, but is a %s here", codec.name_within(path, member.name), kind, present.kind)
    elseif member.module and not member.is_dropped then
      self:submodule(match, member, present, depth)
    elseif not member.is_dropped then
      self:tensor(match, member, present)
    end
    unmatched[member.name], match.member_keys[member.key or false] = nil, true
  end
  for _, member in ipairs(saved.frozen or {}) do
    self:frozen(match, member, unmatched[member.name])
    unmatched[member.name], match.member_keys[member.key or false] = nil, true
  end
  for _, present in ipairs(members) do
    if unmatched[present.name] then
      self:surplus(match, present, (field_of(record, present.name)))
    end
  end
  plain_fields.plan(self.loading, match)
  self.matches[#self.matches + 1] = match
end

--- Plans the load of a model.
---@param saved table
---@param record ddp.nn.Record
---@param path string
function Plan:model(saved, record, path)
  local device, dtype = placement.of(record)
  local move = { on_gpu = saved.on_gpu, saved_dtype = saved.dtype, device = device, dtype = dtype }
  move.is_sharded = placement.is_sharded(record)
  -- The mode of a whole model tells only where in the script it was saved, such as just after a validation.
  local saved_mode = saved.fields.training
  if saved_mode == nil then
    saved_mode = (record.init_snapshot or record).fields.training
  end
  if saved_mode ~= record.fields.training then
    move.kept_mode = record.fields.training
  end
  self:module(saved, record, path, move, 1)
end

--- Gives a module its new members and its fields. Members keep their saved order, also those in plain tables.
---@param loading ddp.checkpoint.Loading
---@param match ddp.checkpoint.Match
local function rebuild(loading, match)
  local record, saved = match.record, match.saved
  local mode = record.fields.training
  local function assign_members(are_late)
    for _, assigned in ipairs(match.assigned) do
      local member = assigned.member
      if (member.is_late == true) == are_late then
        if member.key then
          plain_fields.assign(record, member.key, assigned.value)
        elseif are_late then
          local key = field_of(record, member.name)
          plain_fields.take(loading, match, saved.fields, { [key] = match.taken[key] })
        end
      end
    end
  end
  if match.is_blank then
    assign_members(false)
    plain_fields.take(loading, match, saved.initial, saved.initial)
    registry.members(record)
    init_snapshot.take(record, true)
  end
  plain_fields.clear(match)
  assign_members(true)
  plain_fields.take(loading, match, saved.fields, match.taken)
  if match.move.kept_mode ~= nil then
    record.fields.training = mode and (not match.is_blank or match.move.kept_mode)
  end
  first_use.note(record)
  registry.refresh(record)
end

--- Changes the models. A wrapper is told of its new members once, at the end, which is a sync point.
function Plan:apply()
  local wrappers, detached = {}, {}
  for _, match in ipairs(self.matches) do
    local wrapper = match.record.wrapper
    if wrapper then
      wrappers[#wrappers + 1] = not detached[wrapper] and wrapper or nil
      detached[wrapper], detached[match.record], match.record.wrapper = true, wrapper, nil
    end
  end
  local succeeded, problem = pcall(function()
    for _, match in ipairs(self.matches) do
      rebuild(self.loading, match)
    end
  end)
  for _, match in ipairs(self.matches) do
    match.record.wrapper = detached[match.record]
  end
  if not succeeded then
    error(problem, 0)
  end
  for _, wrapper in ipairs(wrappers) do
    wrapper:members_changed(wrapper.root, false)
  end
end

--- A model that was saved unwrapped may have differed between ranks. It takes rank 0's parameters, as wrapping does.
---@param loading ddp.checkpoint.Loading
---@param replicated ddp.parallel.Replicated
local function unify(loading, replicated)
  local differing = {}
  for _, entry in ipairs(replicated.options.check_replicas and replicated.shared or {}) do
    local stored = entry.kind == "parameter" and not entry.tensor.split_dim and loading.claimed[entry.tensor.id]
    differing[#differing + 1] = stored and loading.share.varies[stored.name] and entry.key or nil
  end
  if #differing > 0 then
    call_site.run(operators.sync_replicas, differing)
  end
end

--- Once the tensors have their values: makes replicas equal, and says which buffers had nothing left to send.
function Plan:settle()
  local is_unified = {}
  for _, match in ipairs(C.ddp_job_is_solo() and {} or self.matches) do
    local replicated = match.record.wrapper and match.record.wrapper.events.replicated
    if replicated and not is_unified[replicated] then
      is_unified[replicated] = true
      unify(self.loading, replicated)
    end
    for _, member in ipairs(match.saved.members) do
      local key = member.is_settled and placement.buffer_key(match.record, member.name)
      if key then
        C.ddp_replica_settle(handle.pointer(key))
      end
    end
  end
end

return modules
