--- The options of a parameter group. Users and schedulers may assign to them at any time, so each step compares them
--- with a copy of those that were last checked.
local checks = require("ddp.internal.checks")

local options = {}

--- A copy that shares no list with the original.
---@param value any
---@return any
function options.copy(value)
  if type(value) ~= "table" or getmetatable(value) then
    return value
  end
  local copy = {}
  for key, item in pairs(value) do
    copy[key] = options.copy(item)
  end
  return copy
end

--- Raises unless the group's options suit the algorithm, and returns a copy of them in order.
---@param algorithm ddp.optim.Algorithm
---@param group table<string, any>
---@return any[]
function options.check(algorithm, group)
  local check, checked = checks(algorithm.name), {}
  for position, option in ipairs(algorithm.options) do
    local name, default = option[1], option[2]
    if type(default) == "number" then
      check:number(name, group[name], 0, math.huge)
    elseif type(default) == "boolean" then
      check:boolean(name, group[name])
    end
    checked[position] = options.copy(group[name])
  end
  algorithm.check(check, group)
  return checked
end

---@param algorithm ddp.optim.Algorithm
---@param group table<string, any>
---@param checked any[]
---@return boolean
function options.are_unchanged(algorithm, group, checked)
  local declared = algorithm.options
  for position = 1, #declared do
    local value, known = group[declared[position][1]], checked[position]
    if type(known) == "table" then
      if type(value) ~= "table" or value[1] ~= known[1] or value[2] ~= known[2] then
        return false
      end
    elseif not rawequal(value, known) then
      return false
    end
  end
  return true
end

return options
