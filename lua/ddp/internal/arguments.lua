--- Keyword arguments: a last table with string keys may give any argument by name.
local errors = require("ddp.internal.errors")
local second_results = require("ddp.internal.second_results")

local arguments = {}

--- Whether `value` is a table of keywords rather than data.
---@param value any
---@return boolean
function arguments.is_keywords(value)
  if type(value) ~= "table" or getmetatable(value) ~= nil then
    return false
  end
  for key in next, value do
    if type(key) == "string" then
      return true
    end
  end
  return false
end

---@param subject string
---@param names string[]
---@param keywords table
local function reject_unknown(subject, names, keywords)
  local known, unknown = {}, {}
  for _, name in ipairs(names) do
    known[name] = true
  end
  for key in next, keywords do
    if not known[key] then
      unknown[#unknown + 1] = errors.describe(key)
    end
  end
  table.sort(unknown)
  local accepted = #names > 0 and table.concat(names, ", ") or "none"
  errors.raise("%s: unknown option %s; it takes %s", subject, table.concat(unknown, ", "), accepted)
end

--- Moves `keywords` into `values`, a list in the order of `names`.
---@param subject string
---@param names string[]
---@param values any[]
---@param keywords table
function arguments.merge(subject, names, values, keywords)
  local unused = 0
  for _ in next, keywords do
    unused = unused + 1
  end
  for position, name in ipairs(names) do
    local value = keywords[name]
    if value ~= nil then
      if values[position] ~= nil then
        errors.raise("%s: %s is given twice, by position and by name", subject, name)
      end
      values[position], unused = value, unused - 1
    end
  end
  if unused > 0 then
    reject_unknown(subject, names, keywords)
  end
end

--- Returns one value for each of `names`, from positional arguments and a last table of keywords.
--- A last `{}` counts as no keywords.
---@param subject string what the user called, for messages
---@param names string[]
---@param ... any
---@return any ...
function arguments.parse(subject, names, ...)
  local values, count = { ... }, select("#", ...)
  while count > 0 and values[count] == nil do
    count = count - 1
  end
  local last = values[count]
  if count > #names then
    second_results.check_argument(subject, values, count)
  end
  if arguments.is_keywords(last) or (type(last) == "table" and not getmetatable(last) and next(last) == nil) then
    values[count], count = nil, count - 1
    arguments.merge(subject, names, values, last)
  end
  if count > #names then
    errors.raise("%s: takes at most %d arguments (%s), not %d", subject, #names, table.concat(names, ", "), count)
  end
  return unpack(values, 1, #names)
end

return arguments
