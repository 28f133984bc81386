--- Steps a group through a class's own `init_state` and `update`.
---
--- Those see only dense float32 or float64 tensors: a 16-bit parameter is stood in for by its master, and a sparse
--- gradient by its rows or by a dense copy.
local aliasing = require("ddp.optim.aliasing")
local autocast = require("ddp.tensor.autocast")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local state = require("ddp.optim.state")

local updates = {}

--- Only the class that wrote `update`, or one below it, can vouch for that.
---@param optimizer ddp.optim.Optimizer
---@return boolean
local function is_elementwise(optimizer)
  local owner = getmetatable(optimizer)
  while rawget(owner, "is_elementwise") == nil and not rawget(owner, "update") do
    owner = owner.super
  end
  return rawget(owner, "is_elementwise") == true
end

---@param optimizer ddp.optim.Optimizer
---@param parameter ddp.Tensor
---@param group ddp.optim.Group
---@return ddp.optim.State
local function new_state(optimizer, parameter, group)
  local master = state.WIDENED[parameter.dtype] and parameter:float()
  local entry = optimizer:init_state(master or parameter, group)
  if type(entry) ~= "table" then
    errors.raise("%s: init_state must return a table, not %s", optimizer.class_name, errors.describe(entry))
  elseif entry.master_param ~= nil then
    errors.raise("%s: the base class keeps master_param; give that state another name", optimizer.class_name)
  end
  entry = state.describe(optimizer, entry)
  aliasing.check_state(optimizer, entry, master or parameter, parameter.grad)
  entry.master_param = master or nil
  return entry
end

--- The parameter's state, which is made if it is new, and follows if the parameter was converted.
---@param optimizer ddp.optim.Optimizer
---@param parameter ddp.Tensor
---@param group ddp.optim.Group
---@return ddp.optim.State
local function current_state(optimizer, parameter, group)
  local entry = optimizer.states[parameter.id] or new_state(optimizer, parameter, group)
  local old, placement = optimizer.placements[entry], state.placement_for(parameter)
  if
    old and (old.dtype ~= placement.dtype or old.device ~= placement.device or old.split_dim ~= placement.split_dim)
  then
    entry = state.map(entry, function(tensor)
      return state.moved(tensor, parameter, old.dtype)
    end, optimizer.class_name .. ": state")
  end
  entry.master_param = state.WIDENED[parameter.dtype] and (entry.master_param or parameter:float())
  optimizer.states[parameter.id], optimizer.placements[entry] = entry, placement
  return entry
end

---@param optimizer ddp.optim.Optimizer
---@param parameter ddp.Tensor
---@param grad ddp.Tensor
---@param entry ddp.optim.State
---@param group ddp.optim.Group
local function update_dense(optimizer, parameter, grad, entry, group)
  local master = entry.master_param
  if master then
    state.refresh_master(master, parameter)
    grad = grad:float()
  end
  local target = master or parameter
  local version = target.version
  ---@type any
  local returned = optimizer:update(target, group.maximize and -grad or grad, entry, group)
  if ddp.is_tensor(returned) and target.version == version then
    local message = "%s: update returned a tensor and left the parameter as it was; change it in place, as with sub_"
    errors.raise(message, optimizer.class_name)
  end
  if master then
    parameter:copy_(master)
  end
  aliasing.check_state(optimizer, entry, target, grad)
end

--- What the whole parameter's state becomes, after an update of some rows has left `part`.
---@param whole any
---@param part any
---@param rows { parameter: ddp.Tensor, values: ddp.Tensor, indices: ddp.Tensor }
---@return any
local function with_rows(whole, part, rows)
  if type(part) == "table" then
    for key, item in pairs(part) do
      part[key] = with_rows(type(whole) == "table" and whole[key] or nil, item, rows)
    end
  elseif state.is_like(part, rows.values) and (whole == nil or state.is_like(whole, rows.parameter)) then
    whole = whole or ddp.zeros_like(rows.parameter, { dtype = part.dtype })
    whole[rows.indices] = part
    return whole
  end
  return part
end

--- Updates the rows that a sparse gradient holds, as if they were a whole parameter.
---@param optimizer ddp.optim.Optimizer
---@param parameter ddp.Tensor
---@param grad ddp.Tensor coalesced
---@param entry ddp.optim.State
---@param group ddp.optim.Group
local function update_rows(optimizer, parameter, grad, entry, group)
  local rows = { parameter = parameter, values = grad:values(), indices = grad:indices()[1] }
  local function take(tensor)
    return state.is_like(tensor, parameter) and tensor:index_select(1, rows.indices) or tensor
  end
  local part, part_state = take(parameter), state.map(entry, take, optimizer.class_name .. ": state")
  update_dense(optimizer, part, rows.values, part_state, group)
  parameter[rows.indices] = part
  local updated = with_rows(entry, part_state, rows)
  optimizer.states[parameter.id], optimizer.placements[updated] = updated, optimizer.placements[entry]
end

---@param optimizer ddp.optim.Optimizer
---@param group ddp.optim.Group
---@param plan ddp.optim.Plan
local function update_each(optimizer, group, plan)
  for _, parameter in ipairs(plan.parameters) do
    local grad = parameter.grad
    if grad and grad.is_sparse and is_elementwise(optimizer) then
      update_rows(optimizer, parameter, grad:coalesce(), current_state(optimizer, parameter, group), group)
    elseif grad then
      update_dense(optimizer, parameter, grad:to_dense(), current_state(optimizer, parameter, group), group)
    end
  end
  aliasing.check_fields(optimizer, plan.parameters)
end

---@param optimizer ddp.optim.Optimizer
---@param group ddp.optim.Group
---@param plan ddp.optim.Plan
function updates.run(optimizer, group, plan)
  autocast.inside(nil, ddp.no_grad, update_each, optimizer, group, plan)
end

return updates
