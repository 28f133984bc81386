--- A state dict restores values, but no shared memory, so nothing that an optimiser keeps may depend on any.
---
--- What it keeps of a gradient becomes a copy. What it keeps of a parameter may be meant as a copy or as a view, and
--- raises. Two of its tensors on one memory do no harm until that is changed in place, and raise then.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local operators = require("ddp.internal.operators")
local state = require("ddp.optim.state")

local aliasing = {}

--- A tensor that an optimiser keeps.
---@class ddp.optim.Kept
---@field holder table
---@field key any
---@field storage integer
---@field start integer
---@field finish integer
---@field earlier ddp.optim.Kept? the one before it in the same storage

--- By state or optimiser: the versions that its shared storages had at the last check.
---@type table<table, table<integer, { tensor: ddp.Tensor, version: integer }>>
local shared = setmetatable({}, { __mode = "k" })

--- Lists the tensors in `holder[key]` that a state dict would hold.
---@param list ddp.optim.Kept[]
---@param holder table
---@param key any
---@param seen table<table, boolean>?
local function collect(list, holder, key, seen)
  local value = rawget(holder, key)
  if handle.is_tensor(value) then
    local storage, start, finish = operators.memory_of(value)
    list[#list + 1] = { holder = holder, key = key, storage = storage, start = start, finish = finish }
  elseif type(value) == "table" and not getmetatable(value) and not (seen and seen[value]) then
    seen = seen or { [holder] = true }
    seen[value] = true
    for inner in next, value do
      collect(list, value, inner, seen)
    end
  end
end

---@param optimizer ddp.optim.Optimizer
---@param owner table
---@param list ddp.optim.Kept[]
local function check_pairs(optimizer, owner, list)
  local before, now, latest = shared[owner], nil, {}
  for _, kept in ipairs(list) do
    local other = latest[kept.storage]
    kept.earlier, latest[kept.storage] = other, kept
    while other do
      if other.start < kept.finish and kept.start < other.finish then
        local tensor, last = kept.holder[kept.key], before and before[kept.storage]
        if last and last.version ~= tensor.version then
          local names = { errors.describe(other.key), errors.describe(kept.key) }
          table.sort(names)
          local message = "%s: %s and %s share memory that is changed in place, which they would not after resuming; "
            .. "keep a clone, or take the view in each update"
          errors.raise(message, optimizer.class_name, names[1], names[2])
        end
        now = now or {}
        now[kept.storage] = { tensor = tensor, version = tensor.version } -- The tensor keeps its number from reuse.
      end
      other = other.earlier
    end
  end
  if before or now then
    shared[owner] = now
  end
end

---@param optimizer ddp.optim.Optimizer
---@param kept ddp.optim.Kept
---@param place string
---@param is_parameter boolean?
---@param is_grad boolean?
local function separate(optimizer, kept, place, is_parameter, is_grad)
  if is_parameter then
    local message = "%s: %s %s shares the parameter's memory, which it would not after resuming; keep a clone, or take "
      .. "the view in each update"
    errors.raise(message, optimizer.class_name, place, errors.describe(kept.key))
  elseif is_grad then
    kept.holder[kept.key], kept.finish = kept.holder[kept.key]:clone(), -1
  end
end

--- One call into the engine, which settles it for nearly every state.
---@param entry ddp.optim.State
---@param parameter ddp.Tensor
---@param grad ddp.Tensor
---@return boolean
local function may_share(entry, parameter, grad)
  local tensors = { parameter, grad }
  for key, value in next, entry do
    if type(value) == "table" then
      return true
    elseif key ~= "master_param" and handle.is_tensor(value) then
      tensors[#tensors + 1] = value
    end
  end
  return (operators.share_storage(tensors))
end

--- After `init_state` or `update`.
---@param optimizer ddp.optim.Optimizer
---@param entry ddp.optim.State
---@param parameter ddp.Tensor
---@param grad ddp.Tensor
function aliasing.check_state(optimizer, entry, parameter, grad)
  if not (shared[entry] or may_share(entry, parameter, grad)) then
    return
  end
  local list = {}
  for key in next, entry do
    if key ~= "master_param" then
      collect(list, entry, key)
    end
  end
  local of_parameter, of_grad = operators.memory_of(parameter), operators.memory_of(grad)
  for _, kept in ipairs(list) do
    separate(optimizer, kept, "the state's entry", kept.storage == of_parameter, kept.storage == of_grad)
  end
  check_pairs(optimizer, entry, list)
end

--- After the updates of a group.
---@param optimizer ddp.optim.Optimizer
---@param parameters ddp.Tensor[]
function aliasing.check_fields(optimizer, parameters)
  local list = {}
  for name in next, optimizer.assigned do
    if state.is_saved_field(rawget(optimizer, name)) then
      collect(list, optimizer, name)
    end
  end
  local is_parameter, is_grad = {}, {}
  for _, parameter in ipairs(list[1] and parameters or {}) do
    local grad = parameter.grad
    is_parameter[operators.memory_of(parameter)] = true
    if grad then
      is_grad[operators.memory_of(grad)] = true
    end
  end
  for _, kept in ipairs(list) do
    separate(optimizer, kept, "its tensor", is_parameter[kept.storage], is_grad[kept.storage])
  end
  check_pairs(optimizer, optimizer, list)
end

return aliasing
