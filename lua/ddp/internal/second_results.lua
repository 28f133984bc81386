--- Catches a second result, such as positions or attention weights, that follows the first by accident. Lua passes on
--- all results of a call that stands last in a list or among arguments, so `{ mean, x:max(2, true) }` has three items.
local errors = require("ddp.internal.errors")

local second_results = {}

--- The first result that each second one was returned with.
---@type table<ddp.Tensor, ddp.Tensor>
local first_of = setmetatable({}, { __mode = "kv" })

---@param first any
---@param second ddp.Tensor?
---@return any first
---@return ddp.Tensor? second
function second_results.note(first, second)
  if type(second) == "cdata" then
    first_of[second] = first
  end
  return first, second
end

--- Whether these are the two results of one call, in their order.
---@param first any
---@param second any
---@return boolean
function second_results.are_pair(first, second)
  return type(second) == "cdata" and type(first) == "cdata" and rawequal(first_of[second], first)
end

second_results.EXPLANATION = "the second result of a call, such as the positions from x:max(2) or a GRU's state: Lua "
  .. "passes on every result of a call that stands last. Put the call in parentheses, as in (x:max(2)), for the first "
  .. "alone; if you mean the second, pass a clone of it"

--- Raises if the arguments at `position` and before it are such a pair.
---@param subject string
---@param given any[]
---@param position integer
---@param name string? of its parameter, if there is one
function second_results.check_argument(subject, given, position, name)
  if second_results.are_pair(rawget(given, position - 1), rawget(given, position)) then
    errors.raise("%s: %s is %s", subject, name or "an argument too many", second_results.EXPLANATION)
  end
end

--- Raises if a list ends with such a pair.
---@param subject string
---@param list any[]
function second_results.check_list(subject, list)
  second_results.check_argument(subject, list, #list, "the last item of the list")
end

return second_results
