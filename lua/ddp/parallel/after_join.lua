--- The end of a join: the last active rank sends every wrapped model, with its optimisers, their schedulers and its
--- averages.
local Buffer = require("ddp.nn.buffer")
local Optimizer = require("ddp.optim.optimizer")
local Parameter = require("ddp.nn.parameter")
local Replicated = require("ddp.parallel.replicated")
local call_site = require("ddp.internal.call_site")
local ddp = require("ddp")
local dist = require("ddp.dist")
local errors = require("ddp.internal.errors")
local host_collectives = require("ddp.dist.host_collectives")
local operators = require("ddp.internal.operators")
local optimizer_state = require("ddp.optim.state")
local registry = require("ddp.nn.registry")
local shards = require("ddp.optim.shards")
local tree = require("ddp.nn.tree")

local C = require("ddp.internal.native").C

local CALL = "end of join"

--- The key that marks a tensor in the outline of an optimiser's state.
local TENSOR = "ddp.parallel.tensor"

--- A group, and who sends in it.
---@class ddp.parallel.Sender
---@field id integer
---@field group ddp.dist.Group?
---@field root integer within the group
---@field is_root boolean

---@param sender ddp.parallel.Sender
---@param value any
---@return any
local function value_of_root(sender, value)
  return host_collectives.broadcast_value(CALL, value, sender.root, sender.id, sender.is_root)
end

---@param sender ddp.parallel.Sender
---@param tensor ddp.Tensor
---@return ddp.Tensor tensor
local function broadcast(sender, tensor)
  local root = sender.group and sender.group.ranks[sender.root + 1] or sender.root
  return dist.broadcast(tensor, { root = root, group = sender.group })
end

--- The keys that every rank has, sorted. Each rank collects its garbage at another time.
---@param sender ddp.parallel.Sender
---@param set table<string, any>
---@return string[]
local function common_keys(sender, set)
  local own, counts, common = {}, {}, {}
  for key in pairs(set) do
    own[#own + 1] = key
  end
  local texts = host_collectives.gather_texts(CALL, table.concat(own, "\n"), sender.id)
  for key in table.concat(texts, "\n"):gmatch("[^\n]+") do
    counts[key] = (counts[key] or 0) + 1
    common[#common + 1] = counts[key] == #texts and key or nil
  end
  table.sort(common)
  return common
end

---@param tensor ddp.Tensor
---@return table
local function outline_of(tensor)
  return { shape = tensor.shape, dtype = tensor.dtype, on_host = tensor.device == "cpu" }
end

---@param outline table
---@return ddp.Tensor
local function zeros_for(outline)
  return ddp.zeros(outline.shape, { dtype = outline.dtype, device = outline.on_host and "cpu" or dist.device() })
end

--- Gives this rank the parameters and buffers that the root's model gained or replaced, and drops those it lost.
---@param model ddp.parallel.Replicated
---@param wanted table[]
local function take_members(model, wanted)
  local modules, names = tree.modules(model.root)
  local module_named, own = {}, {}
  for position, name in ipairs(names) do
    module_named[name] = modules[position]
  end
  for _, entry in ipairs(model:list()) do
    own[entry.name] = entry
  end
  for _, entry in ipairs(wanted) do
    local holder = module_named[entry.name:sub(1, math.max(#entry.name - #entry.field - 1, 0))]
    if holder and not entry.field:find("[.]") and (not own[entry.name] or own[entry.name].form ~= entry.form) then
      local zeros = zeros_for(entry)
      holder[entry.field] = entry.kind == "parameter" and Parameter(zeros, entry.requires_grad)
        or Buffer(zeros, entry.kind)
    end
    own[entry.name] = nil
  end
  for _, entry in pairs(own) do
    entry.holder.module[entry.field] = nil
  end
end

---@param sender ddp.parallel.Sender
---@param model ddp.parallel.Replicated
local function send_structure(sender, model)
  local outlines, text = {}, {}
  for position, entry in ipairs(model:list()) do
    local outline = outline_of(entry.tensor)
    outline.name, outline.field, outline.form, outline.kind = entry.name, entry.field, entry.form, entry.kind
    outline.requires_grad = entry.tensor.requires_grad
    outlines[position], text[position] = outline, entry.name .. entry.form
  end
  local own = { outlines = outlines, summary = model.revision .. table.concat(text) }
  local wanted = value_of_root(sender, own)
  if host_collectives.combine(CALL, "DDP_MAX", wanted.summary ~= own.summary and 1 or 0, sender.id) == 1 then
    model:without_updates(function()
      take_members(model, wanted.outlines)
      local listed = model:list()
      model:match(listed)
      model:remember(listed)
      model:send(listed, "a rank that has joined cannot build a submodule, so add it outside join", sender.root)
      model:remember(listed)
    end)
    model.revision = 0
  end
  -- The others may have frozen or unfrozen parameters meanwhile.
  for position, entry in ipairs(model:list()) do
    if entry.kind == "parameter" then
      entry.tensor:requires_grad_(wanted.outlines[position].requires_grad)
    end
  end
end

--- Adds an object under its class and the first of its parameters that is the group's, if one is.
---@param keyed table<string, any> holds the newer ones
---@param object { class_name: string }
---@param id integer
---@param parameters ddp.Tensor[]
local function add_under_serial(keyed, object, id, parameters)
  for _, parameter in ipairs(parameters) do
    local _, group_id, serial = operators.describe_replica(parameter)
    if group_id == id then
      local key = object.class_name .. serial
      while keyed[key] do
        key = key .. " older"
      end
      keyed[key] = object
      return
    end
  end
end

--- The optimisers of a group's parameters, under keys that mean the same on all its ranks.
---@param id integer
---@return table<string, ddp.optim.Optimizer>
local function optimizers_in(id)
  local made, keyed = {}, {}
  for optimizer in pairs(Optimizer.made) do
    made[#made + 1] = optimizer
  end
  table.sort(made, function(first, second)
    return Optimizer.made[first] > Optimizer.made[second]
  end)
  for _, optimizer in ipairs(made) do
    local parameters = {}
    optimizer:refresh()
    for _, group in ipairs(optimizer.param_groups) do
      table.move(group.params, 1, #group.params, #parameters + 1, parameters)
    end
    add_under_serial(keyed, optimizer, id, parameters)
  end
  return keyed
end

--- The group's parameters in an optimiser. Ranks may hold others beside them, so only a serial number means the same
--- on all.
---@param optimizer ddp.optim.Optimizer
---@param id integer
---@return table<integer, { position: integer, group: integer }> # by serial number
local function places_in(optimizer, id)
  local places, position = {}, 0
  for index, group in ipairs(optimizer.param_groups) do
    for _, parameter in ipairs(group.params) do
      local _, group_id, serial = operators.describe_replica(parameter)
      position = position + 1
      if group_id == id then
        places[serial] = { position = position, group = index }
      end
    end
  end
  return places
end

--- The state's tensors are numbered, in the outline and in the list.
---@param optimizer ddp.optim.Optimizer
---@param own ddp.optim.StateDict
---@param places table
---@return table outline
---@return ddp.Tensor[] tensors
local function outline_of_optimizer(optimizer, own, places)
  local outline = { param_groups = own.param_groups, parameters = {}, tensors = {}, schedulers = {} }
  local tensors = {}
  local function numbered(tensor)
    tensors[#tensors + 1], outline.tensors[#tensors + 1] = tensor, outline_of(tensor)
    return { [TENSOR] = #tensors }
  end
  for serial, place in pairs(places) do
    local entry = own.state[place.position]
    local state = entry and optimizer_state.map(entry, numbered, optimizer.class_name .. ": state")
    table.insert(outline.parameters, { serial = serial, group = place.group, state = state })
  end
  outline.fields = optimizer_state.map(own.fields or {}, numbered, "fields")
  for position, scheduler in ipairs(optimizer:schedulers()) do
    outline.schedulers[position] = scheduler:state_dict()
  end
  return outline, tensors
end

--- Puts tensors in place of their numbers.
---@param state any
---@param tensors ddp.Tensor[]
---@return any
local function filled_in(state, tensors)
  if type(state) ~= "table" or state[TENSOR] then
    return type(state) == "table" and tensors[state[TENSOR]] or state
  end
  for key, value in pairs(state) do
    state[key] = filled_in(value, tensors)
  end
  return state
end

--- The state of a parameter that is not the group's stays each rank's own.
---@param sender ddp.parallel.Sender
---@param optimizer ddp.optim.Optimizer
local function send_optimizer(sender, optimizer)
  local own, places = optimizer:state_dict(), places_in(optimizer, sender.id)
  local outline, tensors = outline_of_optimizer(optimizer, own, places)
  local sent = value_of_root(sender, outline)
  -- For each of this rank's parameter groups, the root's whose options it takes.
  local sources = {}
  for index = 1, #own.param_groups == #sent.param_groups and #sent.param_groups or 0 do
    sources[index] = index
  end
  for number, wanted in ipairs(sent.tensors) do
    local tensor = sender.is_root and tensors[number]:clone() or zeros_for(wanted)
    tensors[number] = broadcast(sender, tensor)
  end
  for _, parameter in ipairs(sent.parameters) do
    local place = places[parameter.serial]
    if place then
      own.state[place.position], sources[place.group] = filled_in(parameter.state, tensors), parameter.group
    end
  end
  if sender.is_root then
    return
  end
  for position, scheduler in ipairs(optimizer:schedulers()) do
    if sent.schedulers[position] then
      scheduler:load_state_dict(sent.schedulers[position])
    end
  end
  for index, source in pairs(sources) do
    for name, value in pairs(sent.param_groups[source]) do
      if name ~= "params" then
        own.param_groups[index][name] = value
      end
    end
  end
  own.fields = filled_in(sent.fields, tensors)
  optimizer:load_state_dict(own)
end

--- The modules that follow a group's models, keyed as optimisers are.
---@param id integer
---@return table<string, ddp.nn.Module>
local function followers_in(id)
  local made, keyed = {}, {}
  for module in pairs(Replicated.followers) do
    made[#made + 1] = module
  end
  table.sort(made, function(first, second)
    return Replicated.followers[first].number > Replicated.followers[second].number
  end)
  for _, module in ipairs(made) do
    add_under_serial(keyed, module, id, Replicated.followers[module].sources)
  end
  return keyed
end

---@param sender ddp.parallel.Sender
---@param module ddp.nn.Module
local function send_follower(sender, module)
  for _, kind in ipairs({ "parameter", "buffer" }) do
    for _, tensor in ipairs((tree.tensors(tree.record(module, CALL), kind))) do
      if not tensor.split_dim and (kind == "parameter" or registry.buffer_policy(tensor) ~= "none") then
        broadcast(sender, tensor:detach())
      end
    end
  end
end

--- In a group within the joined one, the last active rank is the one that answered the fewest calls.
---@param id integer
---@return integer
local function last_active_in(id)
  local root, fewest = 0, math.huge
  for position, text in ipairs(host_collectives.gather_texts(CALL, tostring(operators.missed_calls(id)), id)) do
    local missed = assert(tonumber(text))
    if missed < fewest then
      root, fewest = position - 1, missed
    end
  end
  return root
end

---@param inner ddp.dist.Group?
---@param outer ddp.dist.Group?
---@return boolean
local function lies_within(inner, outer)
  local count = 0
  for rank = 0, C.ddp_job_size() - 1 do
    count = count + ((not inner or inner.places[rank]) and outer and not outer.places[rank] and 1 or 0)
  end
  return count == 0
end

---@param joined integer the id of the group
---@param last_active integer
return function(joined, last_active)
  local ids, missed = {}, nil
  for id, place in pairs(Replicated.by_group) do
    ids[#ids + 1] = lies_within(place.group, Replicated.by_group[joined].group) and id or nil
  end
  table.sort(ids)
  for _, id in ipairs(ids) do
    local place, models = Replicated.by_group[id], {}
    local root = id == joined and last_active or last_active_in(id)
    local sender = { id = id, group = place.group, root = root, is_root = dist.rank(place.group) == root }
    for number, model in pairs(place.models) do
      models[tostring(number)] = model
    end
    for _, key in ipairs(common_keys(sender, models)) do
      send_structure(sender, models[key])
    end
    missed = call_site.run(operators.catch_up, id, root) or missed
    local optimizers = optimizers_in(id)
    for _, key in ipairs(common_keys(sender, optimizers)) do
      if not shards.are_in(optimizers[key]) then
        send_optimizer(sender, optimizers[key])
      end
    end
    local followers = followers_in(id)
    for _, key in ipairs(common_keys(sender, followers)) do
      send_follower(sender, followers[key])
    end
  end
  if missed then
    local message = "join: a rank ran out of data with an unreduced gradient of %s, and the others went on without it; "
      .. "end each rank's accumulation with a step, or discard it with zero_grad"
    errors.raise(message, missed)
  end
end
