--- Serialises plain Lua values for other ranks. In place of a value that cannot be sent goes the reason, so that all
--- ranks raise.
local buffer = require("string.buffer")
local errors = require("ddp.internal.errors")
local shapes = require("ddp.internal.shape")

local serialize = {}

local PLAIN = { ["nil"] = true, boolean = true, number = true, string = true }
local MAX_DEPTH = 64

---@param value any
---@param path string
---@param depth integer
---@return string?
local function obstacle(value, path, depth)
  if type(value) ~= "table" then
    return not PLAIN[type(value)] and path .. " is " .. errors.describe(value) or nil
  elseif not shapes.is_plain(value) then
    return path .. " is a table with a metatable"
  elseif depth > MAX_DEPTH then
    return ("the value holds itself, or is nested more than %d deep"):format(MAX_DEPTH)
  end
  for key, item in next, value do
    if not (PLAIN[type(key)] and PLAIN[type(item)]) then
      local found = obstacle(key, "a key of " .. path, depth + 1)
        or obstacle(item, ("%s[%s]"):format(path, errors.describe(key)), depth + 1)
      if found then
        return found
      end
    end
  end
  return nil
end

---@param value any
---@param rank integer
---@return string
function serialize.encode(value, rank)
  local problem = obstacle(value, "the value", 1)
  return buffer.encode(problem and { problem = problem, rank = rank } or { value = value })
end

--- An empty text, as from a joined rank, is nil.
---@param subject string
---@param text string
---@return any
function serialize.decode(subject, text)
  local sent = text == "" and {} or buffer.decode(text) --[[@as table]]
  if sent.problem then
    local advice = "only numbers, strings, booleans and plain tables of them can be sent"
    errors.raise("%s: on rank %d, %s; %s", subject, sent.rank, sent.problem, advice)
  end
  return sent.value
end

return serialize
