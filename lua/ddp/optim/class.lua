--- The classes of optimisers and schedulers. A class is the metatable of its instances, and inherits through its own.
local errors = require("ddp.internal.errors")

local class = {}

--- Lua does not inherit these.
local METAMETHODS = { "__tostring", "__newindex" }

---@param made table
---@return string
local function describe(made)
  return "class " .. made.class_name
end

--- Makes a class without a parent. Calling it, or one that extends it, calls `construct(class, ...)`.
---@param name string
---@param construct function
---@return any
function class.new(name, construct)
  local made = setmetatable({ class_name = name }, { __call = construct, __tostring = describe, is_optim_class = true })
  made.__index = made
  return made
end

---@param value any
---@return boolean
function class.is_class(value)
  local metatable = type(value) == "table" and debug.getmetatable(value)
  return metatable and rawget(metatable, "is_optim_class") or false
end

---@param parent any
---@param name any
---@param example string a right call, for the message
---@return any
function class.extend(parent, name, example)
  if not class.is_class(parent) or type(name) ~= "string" then
    errors.raise("extend is a method of a class, and takes the name of the new one, as in %s", example)
  end
  local made = class.new(name, getmetatable(parent).__call)
  made.super, getmetatable(made).__index = parent, parent
  for _, metamethod in ipairs(METAMETHODS) do
    made[metamethod] = parent[metamethod]
  end
  return made
end

--- Whether `ancestor`, or a class that extends it, made the value.
---@param value any
---@param ancestor any
---@return boolean
function class.is_instance(value, ancestor)
  local made = type(value) == "table" and getmetatable(value)
  while type(made) == "table" and not rawequal(made, ancestor) do
    made = rawget(made, "super")
  end
  return rawequal(made, ancestor)
end

return class
