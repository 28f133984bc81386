--- Settings that are one value for all groups, or a list with one for each.
local errors = require("ddp.internal.errors")

local per_group = {}

---@param value any
---@return boolean
local function is_list(value)
  return type(value) == "table" and not getmetatable(value)
end

---@param scheduler ddp.optim.LRScheduler
---@param check ddp.Checks
---@param name string
---@param given any
---@param read fun(name: string, value: any): any
---@return any
local function read_each(scheduler, check, name, given, read)
  if not is_list(given) then
    return (read(name, given))
  end
  local values, count = {}, #scheduler.optimizer.param_groups
  check:that("the length of " .. name, #given, #given == count, ("%d, one for each group"):format(count))
  for index = 1, count do
    values[index] = read("each of " .. name, given[index])
  end
  return values
end

---@param scheduler ddp.optim.LRScheduler
---@param check ddp.Checks
---@param name string
---@param given any
---@param default number?
---@return number|number[]
function per_group.numbers(scheduler, check, name, given, default)
  return (
    read_each(scheduler, check, name, given, function(place, value)
      return (check:number(place, value, 0, math.huge, default))
    end)
  )
end

---@param scheduler ddp.optim.LRScheduler
---@param check ddp.Checks
---@param name string
---@param given any
---@return function|function[]
function per_group.functions(scheduler, check, name, given)
  return (
    read_each(scheduler, check, name, given, function(place, value)
      return (check:callable(place, value))
    end)
  )
end

--- A group's value of a setting; nil if the group was added after its list was given.
---@param setting any
---@param group integer
---@return any
function per_group.find(setting, group)
  if is_list(setting) then
    return setting[group]
  end
  return setting
end

--- A group's value of a setting that it cannot do without.
---@param scheduler ddp.optim.LRScheduler
---@param name string
---@param group integer
---@return any
function per_group.get(scheduler, name, group)
  return per_group.find(scheduler[name], group)
    or errors.raise("%s: its %s has no entry for group %d, which was added later", scheduler.class_name, name, group)
end

return per_group
