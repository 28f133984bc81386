--- What an optimiser remembers of each parameter, and its state dict.
---
--- A parameter's row is the list of tensors that the step operators take (engine/ops/optim): a step count, then
--- the algorithm's slots. A slot is an empty bool tensor until a step first needs it.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local options = require("ddp.optim.options")

local state = {}

local SLOT_COUNT = 3

---@alias ddp.optim.Row ddp.Tensor[]

---@class ddp.optim.StateDict
---@field state table<integer, table<string, any>> by a parameter's position in all groups together
---@field param_groups table[] each group's options, and in `params` those positions

---@param steps integer
---@return ddp.optim.Row
function state.new_row(steps)
  local row = { ddp.tensor(steps, { dtype = "int64", device = "cpu" }) }
  for slot = 1, SLOT_COUNT do
    row[1 + slot] = ddp.zeros({ 0 }, { dtype = "bool", device = "cpu" })
  end
  return row
end

--- A row by name, on the same memory; nil before the parameter's first step.
---@param algorithm ddp.optim.Algorithm
---@param row ddp.optim.Row?
---@return table<string, any>?
function state.describe(algorithm, row)
  if not row or row[1]:item() == 0 then
    return nil
  end
  local entry = { step = row[1]:item() }
  for slot, name in ipairs(algorithm.slots) do
    entry[name] = row[1 + slot].dtype ~= "bool" and row[1 + slot]:detach() or nil
  end
  return entry
end

---@param group table
---@return table
local function copy_without_parameters(group)
  local copy = {}
  for name, value in pairs(group) do
    copy[name] = name == "params" and {} or options.copy(value)
  end
  return copy
end

---@param algorithm ddp.optim.Algorithm
---@param groups ddp.optim.Group[]
---@param rows table<integer, ddp.optim.Row> by parameter id
---@return ddp.optim.StateDict
function state.save(algorithm, groups, rows)
  local saved, count = { state = {}, param_groups = {} }, 0
  for index, group in ipairs(groups) do
    saved.param_groups[index] = copy_without_parameters(group)
    for position, parameter in ipairs(group.params) do
      count = count + 1
      saved.param_groups[index].params[position] = count
      saved.state[count] = state.describe(algorithm, rows[parameter.id])
    end
  end
  return saved
end

local check = checks("load_state_dict")

---@param algorithm ddp.optim.Algorithm
---@param entry any
---@param parameter ddp.Tensor
---@param place string
---@return ddp.optim.Row
local function read_row(algorithm, entry, parameter, place)
  check:that(place, entry, type(entry) == "table", "a table")
  local steps = ddp.is_tensor(entry.step) and entry.step:item() or entry.step
  local row, known = state.new_row(check:integer(place .. ".step", steps, 0, 1)), { step = true }
  for slot, name in ipairs(algorithm.slots) do
    known[name] = true
    if entry[name] ~= nil then
      local tensor = check:tensor(place .. "." .. name, entry[name])
      local shape, wanted = table.concat(tensor.shape, ", "), table.concat(parameter.shape, ", ")
      if shape ~= wanted then
        errors.raise("load_state_dict: %s.%s has shape {%s}, but its parameter has {%s}", place, name, shape, wanted)
      end
      check:that("the dtype of " .. place .. "." .. name, tensor.dtype, tensor.dtype:find("float"), "floating-point")
      if parameter.split_dim or tensor.split_dim then
        -- A step works on the parameter's share, so the state is split exactly as that is.
        row[1 + slot] = ddp.empty_like(parameter:detach(), { dtype = tensor.dtype }):copy_(tensor:detach())
      else
        row[1 + slot] = tensor:detach():clone()
      end
    end
  end
  for name in pairs(entry) do
    if not known[name] then
      errors.raise("load_state_dict: %s has %s, which %s does not keep", place, errors.describe(name), algorithm.name)
    end
  end
  return row
end

--- Checks a state dict against the groups, and changes nothing.
---@param algorithm ddp.optim.Algorithm
---@param groups ddp.optim.Group[]
---@param saved any
---@return table[] options of each group
---@return table<integer, ddp.optim.Row> rows by parameter id
function state.read(algorithm, groups, saved)
  local is_state_dict = type(saved) == "table" and type(saved.state) == "table" and type(saved.param_groups) == "table"
  check:that("state_dict", saved, is_state_dict, "what an optimiser's state_dict() returns")
  if #saved.param_groups ~= #groups then
    errors.raise("load_state_dict: it has %d parameter groups, but the optimiser has %d", #saved.param_groups, #groups)
  end
  local loaded, rows = {}, {}
  for index, group in ipairs(groups) do
    local given = saved.param_groups[index]
    local is_group = type(given) == "table" and type(given.params) == "table"
    check:that("param_groups[" .. index .. "]", given, is_group, "a table with params")
    if #given.params ~= #group.params then
      local message = "load_state_dict: its group %d has %d parameters, but the optimiser's has %d"
      errors.raise(message, index, #given.params, #group.params)
    end
    for _, option in ipairs(algorithm.options) do
      if given[option[1]] == nil then
        errors.raise("load_state_dict: its group %d lacks %s; was it saved by %s?", index, option[1], algorithm.name)
      end
    end
    options.check(algorithm, given)
    loaded[index] = copy_without_parameters(given)
    for position, parameter in ipairs(group.params) do
      local key = given.params[position]
      if saved.state[key] ~= nil then
        rows[parameter.id] = read_row(algorithm, saved.state[key], parameter, ("state[%s]"):format(key))
      end
    end
  end
  return loaded, rows
end

return state
