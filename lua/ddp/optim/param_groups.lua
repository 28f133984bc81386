--- Which parameters an optimiser's groups hold. A list from `model:parameters()` keeps following its model.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")

local param_groups = {}

--- The model behind a list of parameters. The list's metatable hands over its functions, as `source` and
--- `count_changes`, beside `listed`, a copy of the list as it was returned.
---@class ddp.optim.Source
---@field count_changes fun(): integer grows whenever any module gains or loses a parameter or a submodule
---@field list fun(): ddp.Tensor[] the model's parameters now
---@field seen table<integer, boolean> the ids that it gave last time

---@param parameters ddp.Tensor[]
---@return table<integer, boolean>
local function ids_of(parameters)
  local ids = {}
  for _, parameter in ipairs(parameters) do
    ids[parameter.id] = true
  end
  return ids
end

--- Returns a group's own list of the given parameters, and where they came from if that is a model.
---@param subject string
---@param given any
---@return ddp.Tensor[]
---@return ddp.optim.Source?
function param_groups.read(subject, given)
  if handle.is_tensor(given) then
    return { given }, nil
  end
  local metatable = type(given) == "table" and getmetatable(given) or nil
  local source = metatable and metatable.source
  if type(given) ~= "table" or (metatable and not source) then
    errors.raise(
      "%s: params must be a list of tensors, such as model:parameters(), not %s",
      subject,
      metatable and type(given.parameters) == "function" and "a module" or errors.describe(given)
    )
  end
  local parameters, count = {}, 0
  for _ in pairs(given) do
    count = count + 1
    parameters[count] = given[count]
  end
  if #parameters ~= count then
    errors.raise("%s: params must be a list without gaps or names, so that all ranks agree on its order", subject)
  end
  if not metatable then
    return parameters, nil
  end
  return parameters, { list = source, count_changes = metatable.count_changes, seen = ids_of(metatable.listed) }
end

--- Raises unless the groups hold only leaf tensors, each once.
---@param subject string
---@param groups ddp.optim.Group[]
function param_groups.check(subject, groups)
  local places = {}
  for index, group in ipairs(groups) do
    if type(group.params) ~= "table" then
      errors.raise("%s: params of group %d must be a list, not %s", subject, index, errors.describe(group.params))
    end
    for position = 1, #group.params do
      local parameter = group.params[position]
      local place = "parameter " .. position .. (#groups > 1 and " of group " .. index or "")
      if not handle.is_tensor(parameter) then
        errors.raise("%s: %s must be a tensor, not %s", subject, place, errors.describe(parameter))
      elseif not parameter.is_leaf then
        errors.raise("%s: %s is the result of an operator; optimise the tensor that it was made from", subject, place)
      elseif places[parameter.id] then
        errors.raise("%s: %s is also %s; give each parameter once", subject, place, places[parameter.id])
      end
      places[parameter.id] = place
    end
  end
end

--- Gives a group what its model gained, and takes what it lost. What the user added or left out stays so. The
--- model's order is kept, so that positions in a state dict do not depend on when a parameter was made.
---@param group ddp.optim.Group
---@param source ddp.optim.Source
---@param groups ddp.optim.Group[] all of the optimiser's
function param_groups.follow(group, source, groups)
  local holders = {}
  for _, other in ipairs(groups) do
    for _, parameter in ipairs(other.params) do
      holders[parameter.id] = other
    end
  end
  local current, parameters = source.list(), {}
  for _, parameter in ipairs(current) do
    local holder = holders[parameter.id]
    if holder == group or not (holder or source.seen[parameter.id]) then
      parameters[#parameters + 1] = parameter
    end
  end
  local ids = ids_of(current)
  for _, parameter in ipairs(group.params) do
    if not ids[parameter.id] and not source.seen[parameter.id] then
      parameters[#parameters + 1] = parameter
    end
  end
  group.params, source.seen = parameters, ids
end

return param_groups
