--- What an optimiser remembers of each parameter, and its state dict.
---
--- A parameter's state is a table of tensors, plain values and further tables. That of a 16-bit parameter also has
--- `master_param`, its float32 value.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local options = require("ddp.optim.options")
local shards = require("ddp.optim.shards")

local state = {}

---@alias ddp.optim.State table<any, any>

---@class ddp.optim.StateDict
---@field state table<integer, ddp.optim.State> by a parameter's position in all groups together
---@field param_groups table[] each group's options, and in `params` those positions
---@field param_types string[]? by position: the dtype and shape that the state was made for
---@field fields table<string, any>? the plain values and tensors that were assigned to the optimiser

--- The dtype of a parameter's updates and state, where that is not its own.
state.WIDENED = { float16 = "float32", bfloat16 = "float32" }

--- As in kernels/math/optimizers.h: an element that was changed from outside starts again from its new value.
---@param master ddp.Tensor
---@param parameter ddp.Tensor
---@return ddp.Tensor master
function state.refresh_master(master, parameter)
  return master:copy_(ddp.where(master:to(parameter.dtype):eq(parameter), master, parameter))
end

---@param tensor ddp.Tensor
---@return string
local function shape_text(tensor)
  return "{" .. table.concat(tensor.shape, ", ") .. "}"
end

--- Whether a value is a tensor with an element for each of the parameter's.
---@param value any
---@param parameter ddp.Tensor
---@return boolean
function state.is_like(value, parameter)
  return ddp.is_tensor(value) and shape_text(value) == shape_text(parameter)
end

--- In one order on all ranks, since a split tensor's copy may be a collective.
---@param value table
---@param place string
---@return (string|number)[]
local function sorted_keys(value, place)
  local keys = {}
  for key in pairs(value) do
    if type(key) ~= "string" and type(key) ~= "number" then
      errors.raise("%s has %s as a key, which must be a string or a number", place, errors.describe(key))
    end
    keys[#keys + 1] = key
  end
  table.sort(keys, function(first, second)
    return type(first) .. first < type(second) .. second
  end)
  return keys
end

--- A copy of a state, with `convert(tensor, place)` for each tensor. It raises at whatever could not be saved.
---@param value any
---@param convert fun(tensor: ddp.Tensor, place: string): any
---@param place string for messages, such as "Lion: state"
---@param enclosing table<table, boolean>?
---@return any
function state.map(value, convert, place, enclosing)
  if ddp.is_tensor(value) then
    return convert(value, place)
  elseif options.is_scalar(value) then
    return value
  elseif type(value) ~= "table" or getmetatable(value) or (enclosing and enclosing[value]) then
    local what = type(value) ~= "table" and errors.describe(value)
      or getmetatable(value) and "an object"
      or "a table that holds itself"
    errors.raise("%s is %s; state holds tensors, numbers, booleans, strings and plain tables of them", place, what)
  end
  local copy = {}
  enclosing = enclosing or {}
  enclosing[value] = true
  for _, key in ipairs(sorted_keys(value, place)) do
    copy[key] = state.map(value[key], convert, place .. "." .. key, enclosing)
  end
  enclosing[value] = nil
  return copy
end

--- Where a state's tensors lie, as its parameter's dtype and device demand.
---@class ddp.optim.Placement
---@field dtype string?
---@field device string?
---@field split_dim integer?

---@param parameter ddp.Tensor
---@return ddp.optim.Placement
function state.placement_for(parameter)
  local dtype = state.WIDENED[parameter.dtype] or parameter.dtype
  return { dtype = dtype, device = parameter.device, split_dim = parameter.split_dim }
end

--- A copy of a tensor of the state on its parameter's device. One of the parameter's shape is laid out and split like
--- it, and one of the dtype that the parameter had takes the present one.
---@param tensor ddp.Tensor
---@param parameter ddp.Tensor
---@param old_dtype string?
---@return ddp.Tensor
function state.moved(tensor, parameter, old_dtype)
  local placement = state.placement_for(parameter)
  local like = state.is_like(tensor, parameter) and parameter or tensor
  local dtype = tensor.dtype == old_dtype and placement.dtype or tensor.dtype
  return ddp.empty_like(like, { dtype = dtype, device = placement.device }):copy_(tensor:detach())
end

---@param tensor ddp.Tensor
---@return ddp.Tensor
local function detached(tensor)
  return tensor:detach()
end

--- A copy of the tables, on the same tensors' memory.
---@param optimizer ddp.optim.Optimizer
---@param entry ddp.optim.State
---@return ddp.optim.State
function state.describe(optimizer, entry)
  return state.map(entry, detached, optimizer.class_name .. ": state")
end

---@param group table
---@param params any[]
---@return table
local function copy_with(group, params)
  local copy = {}
  for name, value in pairs(group) do
    copy[name] = name == "params" and params or options.copy(value)
  end
  return copy
end

--- Whether a value is made of numbers, booleans, strings and untrained tensors. The rest, such as parameters, modules
--- and functions, is what the script gives an optimiser again.
---@param value any
---@param enclosing table<table, boolean>?
---@return boolean
function state.is_saved_field(value, enclosing)
  if type(value) ~= "table" then
    return options.is_scalar(value) or ddp.is_tensor(value) and not value.is_parameter and not value.requires_grad
  end
  enclosing = enclosing or {}
  if getmetatable(value) or enclosing[value] then
    return false
  end
  enclosing[value] = true
  for _, item in pairs(value) do
    if not state.is_saved_field(item, enclosing) then
      return false
    end
  end
  enclosing[value] = nil
  return true
end

--- Parameters and their ids mean nothing in another process.
---@param optimizer ddp.optim.Optimizer
---@param name string
---@param value any
local function check_keys(optimizer, name, value)
  local position = 0
  for key, item in pairs(type(value) == "table" and value or {}) do
    position = position + 1
    if type(key) ~= "string" and key ~= position then
      local message = "%s: its field %s cannot be saved, as it is neither a list nor a table by name; keep what "
        .. "belongs to a parameter in the state that init_state returns"
      errors.raise(message, optimizer.class_name, name)
    end
    check_keys(optimizer, name, item)
  end
end

---@param optimizer ddp.optim.Optimizer
---@return ddp.optim.StateDict
function state.save(optimizer)
  local saved, count = { state = {}, param_groups = {}, param_types = {} }, 0
  for index, group in ipairs(optimizer.param_groups) do
    saved.param_groups[index] = copy_with(group, {})
    for position, parameter in ipairs(group.params) do
      local entry = optimizer.states[parameter.id]
      local placement = optimizer.placements[entry] or state.placement_for(parameter)
      count = count + 1
      saved.param_groups[index].params[position] = count
      saved.param_types[count] = placement.dtype .. " " .. shape_text(parameter)
      saved.state[count] = entry and state.describe(optimizer, entry)
    end
  end
  for name in pairs(optimizer.assigned) do
    local value = rawget(optimizer, name)
    if state.is_saved_field(value) then
      check_keys(optimizer, name, value)
      saved.fields = saved.fields or {}
      saved.fields[name] = state.map(value, detached, name)
    end
  end
  return saved
end

local check = checks("load_state_dict")

--- Raises unless a value is a floating-point tensor of the parameter's shape.
---@param place string
---@param value any
---@param parameter ddp.Tensor
function state.check_like(place, value, parameter)
  local shape, wanted = shape_text(check:tensor(place, value)), shape_text(parameter)
  if shape ~= wanted then
    errors.raise("load_state_dict: %s has shape %s, but its parameter has %s", place, shape, wanted)
  end
  check:that("the dtype of " .. place, value.dtype, value:is_floating_point(), "floating-point")
end

---@param optimizer ddp.optim.Optimizer
---@param saved ddp.optim.StateDict
---@param key any
---@param parameter ddp.Tensor
---@return ddp.optim.State
local function read_entry(optimizer, saved, key, parameter)
  local entry, place, prefix = saved.state[key], ("state[%s]"):format(key), "load_state_dict: "
  check:that(place, entry, type(entry) == "table", "a table")
  local old_dtype, old_shape = tostring((saved.param_types or {})[key]):match("^(%w+) (.*)$")
  if entry.master_param ~= nil then
    state.check_like(place .. ".master_param", entry.master_param, parameter)
  end
  local copy = state.map(entry, function(tensor, name)
    if shape_text(tensor) == old_shape and old_shape ~= shape_text(parameter) then
      state.check_like(name:sub(#prefix + 1), tensor, parameter)
    end
    return state.moved(tensor, shards.part_of(parameter), old_dtype)
  end, prefix .. place)
  optimizer:check_loaded_state(copy, parameter, place)
  return copy
end

---@param optimizer ddp.optim.Optimizer
---@param fields any
local function check_fields(optimizer, fields)
  check:that("fields", fields, type(fields) == "table", "a table")
  for name, value in pairs(fields) do
    local is_free = optimizer.assigned[name] or rawget(optimizer, name) == nil and optimizer.defaults[name] == nil
    if not (is_free and state.is_saved_field(value) and state.is_saved_field(optimizer[name] or false)) then
      errors.raise("load_state_dict: %s cannot take its field %s", optimizer.class_name, errors.describe(name))
    end
  end
end

--- Assigns the checked fields of a state dict. A tensor goes where the field's was, or else to the first parameter.
---@param optimizer ddp.optim.Optimizer
---@param fields table<string, any>
function state.load_fields(optimizer, fields)
  for name, value in pairs(fields) do
    local neighbour = ddp.is_tensor(optimizer[name]) and optimizer[name] or optimizer.param_groups[1].params[1]
    optimizer[name] = state.map(value, function(tensor)
      return tensor:to((neighbour or tensor).device):clone()
    end, name)
  end
end

--- Checks a state dict against the groups, and changes nothing.
---@param optimizer ddp.optim.Optimizer
---@param groups ddp.optim.Group[]
---@param saved any
---@return table[] groups with the saved options
---@return table<integer, ddp.optim.State> states by parameter id
function state.read(optimizer, groups, saved)
  local is_state_dict = type(saved) == "table" and type(saved.state) == "table" and type(saved.param_groups) == "table"
  is_state_dict = is_state_dict and type(saved.param_types or {}) == "table"
  check:that("state_dict", saved, is_state_dict, "what an optimiser's state_dict() returns")
  if #saved.param_groups ~= #groups then
    errors.raise("load_state_dict: it has %d parameter groups, but the optimiser has %d", #saved.param_groups, #groups)
  end
  check_fields(optimizer, saved.fields or {})
  local loaded, states = {}, {}
  for index, group in ipairs(groups) do
    local given = saved.param_groups[index]
    local is_group = type(given) == "table" and type(given.params) == "table"
    check:that("param_groups[" .. index .. "]", given, is_group, "a table with params")
    if #given.params ~= #group.params then
      local message = "load_state_dict: its group %d has %d parameters, but the optimiser's has %d"
      errors.raise(message, index, #given.params, #group.params)
    end
    for _, name in ipairs(optimizer.option_names) do
      if given[name] == nil then
        errors.raise("load_state_dict: its group %d lacks %s; was it saved by %s?", index, name, optimizer.class_name)
      end
    end
    loaded[index] = copy_with(given, group.params)
    options.check(optimizer, loaded[index])
    for position, parameter in ipairs(group.params) do
      local key = given.params[position]
      states[parameter.id] = saved.state[key] ~= nil and read_entry(optimizer, saved, key, parameter) or nil
    end
  end
  return loaded, states
end

return state
