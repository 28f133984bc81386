--- Keeps the engine's list of a wrapped model's tensors in step with the model, as members come and go.
local agreement = require("ddp.parallel.agreement")
local call_site = require("ddp.internal.call_site")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local host_collectives = require("ddp.dist.host_collectives")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local sharding = require("ddp.parallel.sharding")
local tree = require("ddp.nn.tree")

local C = require("ddp.internal.native").C

--- A parameter, or a buffer that ranks share.
---@class ddp.parallel.Shared: ddp.parallel.Listed
---@field tensor ddp.Tensor
---@field kind "parameter"|"check"|"mean"|"broadcast"
---@field holder ddp.nn.Record
---@field field string its name within the holder
---@field places { holder: ddp.nn.Record, field: string }[] those and, for a tied parameter, its others
---@field is_replacement boolean? whether it is a new parameter in the place of an old one
---@field key ddp.Tensor? identifies it to the engine, once it is replicated

---@class ddp.parallel.WrapperOptions
---@field bucket_cap_mb number
---@field gradient_dtype string
---@field autocast string|false
---@field check_replicas boolean
---@field shard ddp.parallel.ShardLevel

---@class ddp.parallel.Replicated
---@field id integer among this process's wrapped models
---@field number integer among its group's, the same on all ranks
---@field root ddp.nn.Record
---@field group integer
---@field options ddp.parallel.WrapperOptions
---@field shared ddp.parallel.Shared[]
---@field buffers table<ddp.nn.Record, table<string, ddp.parallel.Shared>>
---@field parameter_places table<ddp.nn.Record, table<string, true>> where the model last had parameters on the list
---@field revision integer how often it has gained tensors
local Replicated = {
  --- Grows whenever any model gains or loses a shared tensor.
  changes = 0,
  --- By group: its models, under numbers that its ranks share.
  ---@type table<integer, { group: ddp.dist.Group?, count: integer, models: table<integer, ddp.parallel.Replicated> }>
  by_group = {},
  --- The models whose new members have yet to be sent.
  ---@type table<ddp.parallel.Replicated, boolean>
  pending = setmetatable({}, { __mode = "k" }),
  --- The models that were wrapped on a group of one rank, whose parameters are meant to be that rank's own.
  ---@type table<ddp.nn.Record, boolean>
  unshared = setmetatable({}, { __mode = "k" }),
  --- The unwrapped modules that are computed from a model's weights, with those and their order of creation.
  ---@type table<ddp.nn.Module, { sources: ddp.Tensor[], number: integer }>
  followers = setmetatable({}, { __mode = "k" }),
}
Replicated.__index = Replicated

local models_made, followers_made = 0, 0

--- Has the end of a join send a module along with the model that it follows, such as its moving average.
---@param module ddp.nn.Module
---@param source ddp.nn.Record
function Replicated.follow(module, source)
  followers_made = followers_made + 1
  Replicated.followers[module] = { sources = tree.tensors(source, "parameter"), number = followers_made }
end

--- The model for which `update` is suspended.
---@type ddp.parallel.Replicated?
local suspended

---@param member ddp.nn.Member
---@return string? kind nil for a member that is not replicated
local function kind_of(member)
  local kind = member.kind == "buffer" and registry.buffer_policy(member.value) or member.kind
  if kind == "none" or kind == "module" then
    return nil
  end
  return (not member.value.split_dim or kind == "parameter" and operators.is_shard(member.value)) and kind or nil
end

--- The tensors that ranks share, as the model now has them. A tied parameter comes once.
---@return ddp.parallel.Shared[]
function Replicated:list()
  local found, seen = {}, {}
  tree.traverse(self.root, function(record, prefix, members)
    for _, member in ipairs(members) do
      local kind, tensor = kind_of(member), member.value
      local place = kind and { holder = record, field = member.name }
      if kind == "parameter" and seen[tensor.id] then
        table.insert(seen[tensor.id].places, place)
      elseif kind then
        local words = kind == "parameter" and kind or ('buffer (sync = "%s")'):format(kind)
        local shape, device = table.concat(tensor.shape, ", "), tensor.device:match("^%a+")
        found[#found + 1] = {
          name = prefix .. member.name,
          form = ("a %s {%s} %s on %s"):format(tensor.dtype, shape, words, device),
          tensor = tensor,
          kind = kind,
          holder = record,
          field = member.name,
          places = { place },
        }
        seen[tensor.id] = found[#found]
      end
    end
  end)
  return found
end

--- Finds the key of each entry that is already replicated, and stops replicating the tensors that the model has lost.
---@param listed ddp.parallel.Shared[]
function Replicated:match(listed)
  local parameters, kept = {}, {}
  for _, old in ipairs(self.shared) do
    parameters[old.tensor.id] = old.kind == "parameter" and old or parameters[old.tensor.id]
  end
  for _, entry in ipairs(listed) do
    local old = (self.buffers[entry.holder] or {})[entry.field]
    if entry.kind == "parameter" then
      old = parameters[entry.tensor.id]
    end
    for _, place in ipairs(entry.kind == "parameter" and not old and entry.places or {}) do
      entry.is_replacement = entry.is_replacement or (self.parameter_places[place.holder] or {})[place.field]
    end
    if old and old.kind == entry.kind then
      entry.key, kept[old] = old.key, true
      if old.tensor.id ~= entry.tensor.id then
        operators.replace_buffer(entry.key, entry.tensor)
      end
    end
  end
  for _, old in ipairs(self.shared) do
    if not kept[old] then
      operators.stop_replicating(old.key, self.id)
    end
  end
end

---@param listed ddp.parallel.Shared[]
function Replicated:remember(listed)
  self.shared, self.buffers, self.parameter_places = {}, {}, {}
  for _, entry in ipairs(listed) do
    for _, place in ipairs(entry.kind == "parameter" and (entry.key or entry.is_replacement) and entry.places or {}) do
      self.parameter_places[place.holder] = self.parameter_places[place.holder] or {}
      self.parameter_places[place.holder][place.field] = true
    end
    self.shared[#self.shared + 1] = entry.key and entry or nil
    if entry.key and entry.kind ~= "parameter" then
      self.buffers[entry.holder] = self.buffers[entry.holder] or {}
      self.buffers[entry.holder][entry.field] = entry
    end
  end
  Replicated.changes = Replicated.changes + 1
end

--- A sync point: the entries take rank 0's values. One that replaces a parameter is a change to that, so it keeps
--- its value for the replica check, unless `root` is given.
---@param entries ddp.parallel.Shared[]
---@param advice string for ranks that differ in them
---@param root integer? within the group, if it is not to be rank 0
function Replicated:send(entries, advice, root)
  local listed, options = {}, self.options
  table.move(entries, 1, #entries, 1, listed)
  for _, name in ipairs({ "bucket_cap_mb", "gradient_dtype", "check_replicas", "autocast", "shard" }) do
    listed[#listed + 1] = { name = "." .. name, form = tostring(options[name]), is_option = true }
  end
  agreement.on_list(listed, self.group, advice)
  if options.shard == "parameters" then
    sharding.refuse_aliases(entries)
  end
  for _, entry in ipairs(entries) do
    local key = entry.key or entry.kind == "parameter" and entry.tensor or ddp.empty({ 0 }, { device = "cpu" })
    call_site.run(
      operators.replicate,
      key,
      entry.tensor,
      entry.name,
      entry.kind,
      self.group,
      self.id,
      math.floor(options.bucket_cap_mb * 2 ^ 20),
      options.gradient_dtype,
      options.check_replicas,
      options.shard or "nothing",
      root or not entry.is_replacement and host_collectives.FIRST_ACTIVE or nil
    )
    entry.key = key
  end
  self.revision = self.revision + 1
end

--- Runs `fn` with `update` suspended, so that its changes to the model send nothing.
---@param fn function
function Replicated:without_updates(fn)
  suspended = self
  local succeeded, problem = pcall(fn)
  suspended = nil
  if not succeeded then
    error(problem, 0)
  end
end

--- Sends new members. A parameter in a plain table is found late, and may have been used with a rank's own value.
---@param listed ddp.parallel.Shared[]
---@param new ddp.parallel.Shared[]
---@param was_pending boolean whether they have waited, as after solo work, in which own values are right
function Replicated:add(listed, new, was_pending)
  local used_values, has_indirect, used_too_early = {}, false, 0
  for position, entry in ipairs(new) do
    local is_indirect = entry.kind == "parameter" and entry.holder.indirect[entry.tensor]
    has_indirect = has_indirect or is_indirect
    if is_indirect and not was_pending and operators.has_been_used(entry.tensor) == 1 then
      used_values[position] = entry.tensor:detach():clone()
    end
  end
  agreement.on_addition(new[1].name, self.number, self.group)
  self:send(new, "give a wrapped model the same members on every rank, in the same order")
  self:remember(listed)
  Replicated.pending[self] = nil
  for position, value in pairs(used_values) do
    used_too_early = math.max(used_too_early, value:ne(new[position].tensor):any():item() and position or 0)
  end
  used_too_early = has_indirect and host_collectives.combine("nn.DDP", "DDP_MAX", used_too_early, self.group) or 0
  if used_too_early > 0 then
    errors.raise(
      "nn.DDP: %s was used before it took rank 0's value, because a parameter in a plain table is found late; "
        .. "assign it to a field of a module, or give it the same value on every rank",
      new[used_too_early].name
    )
  end
end

--- Updates the engine's list from the model. New tensors make this a sync point; inside dist.solo they stay pending.
function Replicated:update()
  if suspended then
    -- A model that shares modules with the suspended one is updated later.
    Replicated.pending[self] = suspended ~= self or Replicated.pending[self]
    return
  end
  self:without_updates(function()
    local listed, new = self:list(), {}
    self:match(listed)
    self:remember(listed)
    for _, entry in ipairs(listed) do
      new[#new + 1] = not entry.key and entry or nil
    end
    local was_pending = Replicated.pending[self] == true
    Replicated.pending[self] = #new > 0 or nil
    if #new > 0 and not C.ddp_job_is_solo() then
      self:add(listed, new, was_pending)
    end
  end)
end

--- The same where only one module's buffers have changed, which a forward may do at every step.
---@param record ddp.nn.Record
function Replicated:update_buffers(record)
  local known, unmatched = self.buffers[record] or {}, 0
  for _ in next, known do
    unmatched = unmatched + 1
  end
  for _, member in ipairs(record.members) do
    local kind, entry = member.kind == "buffer" and kind_of(member), known[member.name]
    if kind and not (entry and entry.kind == kind) then
      self:update()
      return
    elseif kind then
      unmatched = unmatched - 1
      if not rawequal(entry.tensor, member.value) then
        entry.tensor = member.value
        operators.replace_buffer(entry.key, entry.tensor)
      end
    end
  end
  if unmatched > 0 then
    self:update()
  end
end

function Replicated:sync()
  self:update()
  agreement.on_list(self:list(), self.group, "sync_parameters needs the same model on every rank")
  local keys = {}
  for position, entry in ipairs(self.shared) do
    keys[position] = entry.key
  end
  call_site.run(operators.sync_replicas, keys)
end

--- Wraps a model on all ranks of a group of several.
---@param root ddp.nn.Record
---@param group ddp.dist.Group?
---@param options ddp.parallel.WrapperOptions
---@return ddp.parallel.Replicated
function Replicated.new(root, group, options)
  local id = group and group.id or 0
  if host_collectives.combine("nn.DDP", "DDP_SUM", 1, id) < (group and group:size() or C.ddp_job_size()) then
    errors.raise("nn.DDP: some ranks are out of data and have joined; wrap the model before join")
  end
  operators.start_reducer()
  models_made = models_made + 1
  local self = { id = models_made, root = root, group = id, options = options, revision = 0 }
  local listed = setmetatable(self, Replicated):list()
  self:send(listed, "build the same model on every rank")
  self:remember(listed)
  local place = Replicated.by_group[id] or { group = group, count = 0, models = setmetatable({}, { __mode = "v" }) }
  Replicated.by_group[id], place.count = place, place.count + 1
  place.models[place.count], self.number = self, place.count
  return handle.keep(self)
end

---@param first ddp.parallel.Replicated
---@param second ddp.parallel.Replicated
---@return boolean
local function was_wrapped_before(first, second)
  return first.id < second.id
end

--- Sends the members that models gained in solo work, or that ranks could not agree on.
function Replicated.send_pending()
  if next(Replicated.pending) == nil or C.ddp_job_is_solo() then
    return
  end
  local models = {}
  for model in pairs(Replicated.pending) do
    models[#models + 1] = model
  end
  table.sort(models, was_wrapped_before)
  for _, model in ipairs(models) do
    model:update()
  end
end

return Replicated
