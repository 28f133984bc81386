--- Checks of the arguments of functions written in Lua. Each returns the value, or raises and names the argument.
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")

--- Checks for one subject, such as "Linear". A check with a default gives it for nil; without one, nil is an error.
---@class ddp.Checks
---@field subject string
local Checks = {}
Checks.__index = Checks

---@param name string
---@param value any
---@param is_valid any
---@param expected string
---@return any
function Checks:that(name, value, is_valid, expected)
  if not is_valid then
    local is_list = type(value) == "table" and type(value[1]) == "number" and pcall(table.concat, value)
    local text = is_list and "{" .. table.concat(value, ", ") .. "}" or errors.describe(value)
    errors.raise("%s: %s must be %s, not %s", self.subject, name, expected, text)
  end
  return value
end

---@param value any
---@param default any
---@return any
local function or_default(value, default)
  if value == nil then
    return default
  end
  return value
end

---@param value any
---@param least number
---@return boolean
local function is_integer(value, least)
  return type(value) == "number" and value % 1 == 0 and value >= least and math.abs(value) <= 2 ^ 53
end

---@param name string
---@param value any
---@param least number
---@param default integer?
---@return integer
function Checks:integer(name, value, least, default)
  value = or_default(value, default)
  return self:that(name, value, is_integer(value, least), "a whole number of at least " .. least)
end

---@param name string
---@param value any
---@param default integer?
---@return integer
function Checks:dimension(name, value, default)
  value = or_default(value, default)
  local is_valid = is_integer(value, -math.huge) and value ~= 0
  return self:that(name, value, is_valid, "a dimension, which counts from 1, or from -1 at the end")
end

--- A list of `count` whole numbers, from such a list or from one number for all.
---@param name string
---@param value any
---@param count integer
---@param least integer
---@param default integer|integer[]|nil
---@return integer[]
function Checks:integers(name, value, count, least, default)
  value = or_default(value, default)
  local list, is_valid = {}, type(value) ~= "table" or #value == count
  for position = 1, count do
    list[position] = type(value) == "table" and value[position] or value
    is_valid = is_valid and is_integer(list[position], least)
  end
  self:that(name, value, is_valid, ("a whole number of at least %d, or a list of %d"):format(least, count))
  return list
end

--- A finite number within bounds, which may be infinite.
---@param name string
---@param value any
---@param least number
---@param most number
---@param default number?
---@return number
function Checks:number(name, value, least, most, default)
  value = or_default(value, default)
  local is_valid = type(value) == "number" and value >= least and value <= most and math.abs(value) < math.huge
  local bounds = most < math.huge and (" from %g to %g"):format(least, most)
    or least > -math.huge and (" of at least %g"):format(least)
    or ""
  return self:that(name, value, is_valid, "a number" .. bounds)
end

---@param name string
---@param value any
---@param default boolean?
---@return boolean
function Checks:boolean(name, value, default)
  value = or_default(value, default)
  return self:that(name, value, type(value) == "boolean", "true or false")
end

---@param name string
---@param value any
---@param choices string[]
---@param default string?
---@return any
function Checks:choice(name, value, choices, default)
  value = or_default(value, default)
  for _, choice in ipairs(choices) do
    if value == choice then
      return value
    end
  end
  return self:that(name, value, false, 'one of "' .. table.concat(choices, '", "') .. '"')
end

---@param name string
---@param value any
---@return ddp.Tensor
function Checks:tensor(name, value)
  return self:that(name, value, handle.is_tensor(value), "a tensor")
end

---@param name string
---@param value any
---@return function
function Checks:callable(name, value)
  local metatable = type(value) == "table" and getmetatable(value)
  return self:that(name, value, type(value) == "function" or (metatable and metatable.__call), "a function")
end

---@param subject string what the user called, for messages
---@return ddp.Checks
return function(subject)
  return setmetatable({ subject = subject }, Checks)
end
