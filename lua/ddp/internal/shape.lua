--- A tensor's shape: a list that also prints, compares by its sizes, and takes positions from the end.
local errors = require("ddp.internal.errors")

local shape = {}

local Shape = {}

---@param sizes integer[]
---@return string
function Shape.__tostring(sizes)
  return "{" .. table.concat(sizes, ", ") .. "}"
end

function Shape.__concat(first, second)
  return tostring(first) .. tostring(second)
end

function Shape.__eq(first, second)
  return table.concat(first, ",") == table.concat(second, ",")
end

--- A key with -1 for the last position turned into that position.
---@param sizes integer[]
---@param key any
---@return any
local function from_start(sizes, key)
  if type(key) ~= "number" or key > 0 then
    return key
  elseif key == 0 then
    errors.raise("shape: the position is 0, but dimensions count from 1")
  elseif key % 1 ~= 0 or -key > #sizes then
    errors.raise("shape: position %s is out of range for %s", key, tostring(sizes))
  end
  return #sizes + 1 + key
end

function Shape.__index(sizes, key)
  return rawget(sizes, from_start(sizes, key))
end

function Shape.__newindex(sizes, key, size)
  rawset(sizes, from_start(sizes, key), size)
end

--- Makes a list of sizes a shape.
---@param sizes integer[]
---@return integer[]
function shape.from(sizes)
  return setmetatable(sizes, Shape)
end

---@param value any
---@return boolean
function shape.is_shape(value)
  return getmetatable(value) == Shape
end

--- Whether a table holds only its entries: it is a shape, or has no metatable.
---@param value table
---@return boolean
function shape.is_plain(value)
  return getmetatable(value) == nil or shape.is_shape(value)
end

return shape
