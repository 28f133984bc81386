--- Gives an optimiser its saved state, also for parameters that loading has yet to make.
---
--- A parameter that the checkpoint holds is matched by identity, so its position may differ. Others match by position.
---
--- The state is the largest part of a checkpoint, and only the optimiser knows how it is sharded. So the optimiser
--- loads zeros that take no memory, and the tensors that it makes of them are then filled in place.
local Loading = require("ddp.checkpoint.loading")
local Optimizer = require("ddp.optim.optimizer")
local codec = require("ddp.checkpoint.codec")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local memory = require("ddp.internal.memory")
local operators = require("ddp.internal.operators")
local shards = require("ddp.optim.shards")
local state = require("ddp.optim.state")

local optimizers = {}

--- A class with methods of its own for this may look at the values.
---@param optimizer ddp.optim.Optimizer
---@return boolean
local function is_filled_in_place(optimizer)
  return optimizer.state_dict == Optimizer.state_dict and optimizer.load_state_dict == Optimizer.load_state_dict
end

--- Asks for the values that the optimiser must be given.
---@param loading ddp.checkpoint.Loading
---@param saved table
---@param optimizer ddp.optim.Optimizer
---@param requests ddp.checkpoint.Request[]
function optimizers.request(loading, saved, optimizer, requests)
  local by_parameter = type(saved.state) == "table" and saved.state.state
  if not is_filled_in_place(optimizer) then
    loading:request(by_parameter, requests)
  end
  loading:request(saved.state, requests, { whole = true, except = { [by_parameter or false] = true } })
end

--- A parameter's saved state with zeros for its tensors. Those that lie along the parameter's shard are split like it,
--- as they were when the optimiser made them.
---@param saved any
---@param part ddp.Tensor what the optimiser updates of the parameter
---@return any
local function zeroed(saved, part)
  if codec.is_stored(saved) then
    local zeros = Loading.zeros_for(saved.data, part.device)
    local dim = part.split_dim and (state.is_like(zeros, part) and part.split_dim or saved.split_dim)
    return dim and zeros:size(dim) == part:size(part.split_dim) and operators.split_like(zeros, dim, part) or zeros
  elseif type(saved) ~= "table" then
    return saved
  end
  local copy = {}
  for key, inner in next, saved do
    copy[key] = zeroed(inner, part)
  end
  return copy
end

--- Pairs the tensors of a parameter's saved state with those that the optimiser has made of them.
---@param saved any
---@param live any
---@param requests ddp.checkpoint.Request[]
local function request_in_place(saved, live, requests)
  if codec.is_stored(saved) then
    requests[#requests + 1] = { from = saved.placeholder or saved.data, into = live }
  elseif type(saved) == "table" then
    for key, inner in next, saved do
      request_in_place(inner, live[key], requests)
    end
  end
end

--- Loads a state dict whose parameters' state has only placeholders.
---@param optimizer ddp.optim.Optimizer
---@param state_dict ddp.optim.StateDict
---@param saved table<any, table> that state as it was saved
---@param requests ddp.checkpoint.Request[] gains the tensors to fill
local function load_in_place(optimizer, state_dict, saved, requests)
  state_dict.state = {}
  if next(optimizer.states) then
    -- The old state goes first, so that there are never two.
    optimizer:load_state_dict(state_dict)
    memory.collect()
  end
  local keys = {}
  for index, group in ipairs(optimizer.param_groups) do
    for position, parameter in ipairs(group.params) do
      local key = state_dict.param_groups[index].params[position]
      keys[#keys + 1], state_dict.state[key] = key, zeroed(saved[key], shards.part_of(parameter))
    end
  end
  optimizer:load_state_dict(state_dict)
  local live = optimizer:state_dict().state
  for position, key in ipairs(keys) do
    request_in_place(saved[key], live[position], requests)
  end
end

--- Groups of parameters on "meta", against which a state can be checked without a copy of it.
---@param groups { params: ddp.Tensor[] }[]
---@return { params: ddp.Tensor[] }[]
local function without_memory(groups)
  local copies = {}
  for index, group in ipairs(groups) do
    copies[index] = { params = {} }
    for position, parameter in ipairs(group.params) do
      copies[index].params[position] = ddp.empty(parameter.shape, { dtype = parameter.dtype, device = "meta" })
    end
  end
  return copies
end

--- The parameters that a group is to have.
---@param loading ddp.checkpoint.Loading
---@param saved table the object
---@param positions any[] of the saved group
---@param present ddp.Tensor[]? nil if the script has not made that group
---@return ddp.Tensor[]? # nil if they are other parameters than it has
local function parameters_for(loading, saved, positions, present)
  local parameters, is_matched, others, held = {}, {}, {}, {}
  for position, key in ipairs(positions) do
    parameters[position] = loading.live[(saved.parameters or {})[key] or false] or false
    is_matched[parameters[position] and parameters[position].id] = true
  end
  for _, parameter in ipairs(present or {}) do
    held[parameter.id] = true
    others[#others + 1] = not is_matched[parameter.id] and not loading.replaced[parameter.id] and parameter or nil
  end
  local used = 0
  for position, parameter in ipairs(parameters) do
    if not parameter then
      used = used + 1
      parameters[position] = others[used]
    elseif present and not held[parameter.id] and not loading.created[parameter.id] then
      return nil
    end
  end
  return used == #others and parameters or nil
end

--- Checks the state, and returns the function that loads it once the models have their new members. That adds to a
--- list of requests.
---@param loading ddp.checkpoint.Loading
---@param saved table
---@param optimizer ddp.optim.Optimizer
---@return function
---@return integer group_count
function optimizers.plan(loading, saved, optimizer)
  optimizer:refresh()
  local state_dict, groups = loading:preview(saved.state), {}
  ---@type any
  local saved_groups = type(state_dict) == "table" and state_dict.param_groups
  if type(saved_groups) ~= "table" then
    errors.raise("it was not saved from an optimiser")
  end
  ---@cast saved_groups table
  for index = 1, math.max(#saved_groups, #optimizer.param_groups) do
    local given, group = saved_groups[index], optimizer.param_groups[index]
    local positions = type(given) == "table" and type(given.params) == "table" and given.params
    groups[index] = { params = positions and parameters_for(loading, saved, positions, group and group.params) }
    if not groups[index].params then
      local message = "its group %d was saved with %d parameters, which are not the %d that it has here"
      errors.raise(message, index, positions and #positions or 0, group and #group.params or 0)
    end
  end
  local is_in_place = is_filled_in_place(optimizer)
  state.read(optimizer, is_in_place and without_memory(groups) or groups, state_dict)
  return function(requests)
    optimizer:refresh()
    for index, group in ipairs(optimizer.param_groups) do
      group.params = groups[index].params
    end
    for index = #optimizer.param_groups + 1, #groups do
      optimizer:add_param_group(groups[index])
    end
    if is_in_place then
      load_in_place(optimizer, state_dict, saved.state.state, requests)
    else
      optimizer:load_state_dict(state_dict)
    end
    optimizer.stepped_after = false
  end,
    #groups
end

return optimizers
