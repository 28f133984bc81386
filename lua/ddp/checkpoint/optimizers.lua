--- Gives an optimiser its saved state, also for parameters that loading has yet to make.
---
--- A parameter that the checkpoint holds is matched by identity, so its position may differ. Others match by position.
local errors = require("ddp.internal.errors")
local state = require("ddp.optim.state")

local optimizers = {}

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

--- Checks the state, and returns the function that loads it once the models have their new members.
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
  state.read(optimizer, groups, state_dict)
  return function()
    optimizer:refresh()
    for index, group in ipairs(optimizer.param_groups) do
      group.params = groups[index].params
    end
    for index = #optimizer.param_groups + 1, #groups do
      optimizer:add_param_group(groups[index])
    end
    optimizer:load_state_dict(state_dict)
    optimizer.stepped_after = false
  end,
    #groups
end

return optimizers
