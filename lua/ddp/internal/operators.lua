--- One Lua function for each entry of the engine's operator table, by name.
---
--- Each is generated on first use, with as many parameters as its operator, so that the JIT compiles a positional
--- call into a few stores and one C call. Keywords, and failures, take the general path.
local aliases = require("ddp.internal.aliases")
local arguments = require("ddp.internal.arguments")
local call_site = require("ddp.internal.call_site")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local marshal = require("ddp.internal.marshal")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")
local second_results = require("ddp.internal.second_results")

local C = native.C

---@class ddp.Operator
---@field index integer
---@field name string
---@field signature string
---@field help string
---@field exposure integer
---@field returns_input boolean

---@class ddp.Parameters
---@field names string[]
---@field takes_list boolean[]
---@field refuses_positions boolean[] whether a second result that lands there is an accident
---@field may_give_positions boolean
---@field spread integer? the position of the list that may be spelled out

---@type table<string, ddp.Operator>
local declared = {}
for index = 0, C.ddp_operator_count() - 1 do
  ---@type any
  local info = ffi.new("ddp_operator_info")
  C.ddp_operator_describe(index, info)
  local name = ffi.string(info.name)
  declared[name] = {
    index = index,
    name = name,
    signature = ffi.string(info.signature),
    help = ffi.string(info.help),
    exposure = info.exposure,
    returns_input = info.returns_input,
  }
end

local LIST_TYPES = { Tensors = true, Ints = true, Dims = true, Shape = true, Any = true }
local TENSOR_TYPES = { Tensor = true, Operand = true }

---@param operator ddp.Operator
---@return ddp.Parameters
local function parameters_of(operator)
  local parameters = { names = {}, takes_list = {}, refuses_positions = {}, may_give_positions = false }
  for declaration in operator.signature:gsub("%b{}", "Choice"):gmatch("[^,]+") do
    local position = #parameters.names + 1
    local kind, marks, name = declaration:match("^%s*(%a+)([?.]*)%s+([%w_]+)")
    parameters.names[position], parameters.takes_list[position] = name, LIST_TYPES[kind] or false
    local is_required_tensor = TENSOR_TYPES[kind] and not declaration:find("[?=]")
    parameters.refuses_positions[position] = position > 1 and not is_required_tensor
    parameters.may_give_positions = parameters.may_give_positions or name == "dim" or name == "return_indices"
    parameters.spread = marks:find("...", 1, true) and position or parameters.spread
  end
  return parameters
end

---@param operator ddp.Operator
---@param given any[]
---@param count integer
---@return integer status
local function attempt(operator, given, count)
  for position = 1, count do
    marshal.put(position - 1, given[position])
  end
  local status = call_site.for_all and C.DDP_PAUSED
    or C.ddp_call_unless_collective(operator.index, marshal.slots, count, marshal.results)
  if status ~= C.DDP_PAUSED then
    return status
  end
  return call_site.call_from(call_site.find(), C.ddp_call, operator.index, marshal.slots, count, marshal.results)
end

--- The general path. `given` may end with keywords.
---@param operator ddp.Operator
---@param parameters ddp.Parameters
---@param given any[]
---@param count integer
---@return any ...
local function call(operator, parameters, given, count)
  while count > 0 and type(given[count]) == "nil" do
    count = count - 1
  end
  local last, names = given[count], parameters.names
  if count > #names or parameters.refuses_positions[count] then
    second_results.check_argument(operator.name, given, count, names[count])
  end
  local is_empty = type(last) == "table" and next(last) == nil
  if arguments.is_keywords(last) or (is_empty and not parameters.takes_list[count]) then
    given[count], count = nil, count - 1
    arguments.merge(operator.name, names, given, last)
  end
  if count > #names then
    errors.raise(
      "%s: too many arguments; it takes %s",
      operator.name,
      #names > 0 and table.concat(names, ", ") or "none"
    )
  end
  memory.call_retrying(attempt, operator, given, #names)
  if operator.returns_input then
    return given[1]
  end
  return marshal.take_results(parameters.may_give_positions)
end

local TEMPLATE = [[
local C, marshal, collect_if_due, check, general, call_site, are_pair, wrap = ...
local slots, results, take_results = marshal.slots, marshal.results, marshal.take_results
local single, single_or_list = marshal.put_single, marshal.put_single_or_list
return function($PARAMETERS extra)
  collect_if_due()
  if not call_site.for_all and $NOPAIRS $PUTS type(extra) == "nil" then
    local status = C.ddp_call_unless_collective($INDEX, slots, $COUNT, results)
    if status == C.DDP_PAUSED then
      C.ddp_set_site(call_site.find())
      -- Using the arguments again keeps them from the collector while the line is found.
      status = $PUTS C.ddp_call($INDEX, slots, $COUNT, results)
      C.ddp_set_site(nil)
    end
    if status == C.DDP_OK then
      -- The commonest case makes no tail call, of which a trace may hold only a few.
      if results[0].kind == C.DDP_TENSOR and results[1].kind == C.DDP_NIL then
        return (wrap(results[0].tensor))
      end
      return $RESULTS
    elseif status ~= C.DDP_OUT_OF_MEMORY then
      check(status)
    end
  end
  return general({ $PARAMETERS extra })
end]]

--- Lets `x:view(2, -1)` stand for `x:view({ 2, -1 })`.
---@param name string
---@param fn function
---@param position integer 1 or 2
---@param item_type string Lua's type of the list's items
---@return function
local function with_spread(name, fn, position, item_type)
  ---@param ... any
  ---@return any
  ---@return any ...
  local function gathered(...)
    if type((...)) ~= item_type then
      return ...
    end
    local list, count, options = { ... }, select("#", ...), nil
    while type(list[count]) == "nil" do
      count = count - 1
    end
    if type(list[count]) == "table" then
      options, list[count], count = list[count], nil, count - 1
    end
    for index = 2, count do
      if type(list[index]) == "nil" then
        errors.raise("%s: item %d of the spelled-out list is nil", name, index)
      end
    end
    return list, options
  end
  if position == 1 then
    return function(...)
      return fn(gathered(...))
    end
  end
  return function(input, ...)
    return fn(input, gathered(...))
  end
end

--- Tells the engine the script line, which it shows if ranks disagree on a collective inside `fn`.
---@param fn function
---@return function
local function with_call_site(fn)
  return function(...)
    return call_site.run(fn, ...)
  end
end

---@param operator ddp.Operator
---@return function
local function generate(operator)
  local parameters = parameters_of(operator)
  local count = #parameters.names
  local parts = { INDEX = operator.index, COUNT = count, PARAMETERS = "", PUTS = "", NOPAIRS = "" }
  parts.RESULTS = operator.returns_input and "a1" or ("take_results(%s)"):format(parameters.may_give_positions)
  for position = 1, count do
    local put = parameters.takes_list[position] and "single_or_list" or "single"
    parts.PARAMETERS = ("%sa%d, "):format(parts.PARAMETERS, position)
    parts.PUTS = ("%s%s(%d, a%d) and "):format(parts.PUTS, put, position - 1, position)
    if parameters.refuses_positions[position] then
      parts.NOPAIRS = ("%snot are_pair(a%d, a%d) and "):format(parts.NOPAIRS, position - 1, position)
    end
  end
  local function general(given)
    return call(operator, parameters, given, count + 1)
  end
  local chunk = assert(loadstring(TEMPLATE:gsub("%$(%u+)", parts), errors.library_chunk("operators/" .. operator.name)))
  local fn =
    chunk(C, marshal, memory.collect_if_due, native.check, general, call_site, second_results.are_pair, handle.wrap)
  if (C.ddp_job_size() > 1 or C.ddp_job_is_solo()) and operator.signature:find("global_mean", 1, true) then
    fn = with_call_site(fn)
  end
  local item_type = operator.signature:find("Tensors...", 1, true) and "cdata" or "number"
  return parameters.spread and with_spread(operator.name, fn, parameters.spread, item_type) or fn
end

---@type table<string, any>
local operators = {}

--- A table that fills itself with the operators that have one of these exposures, or with all.
---@param cache table
---@param exposure integer?
---@return table<string, any>
local function lazily(cache, exposure)
  local exposed = {}
  for name, operator in next, declared do
    exposed[name] = (not exposure or bit.band(operator.exposure, exposure) ~= 0) and operator or nil
  end
  for alias, name in pairs(exposure and aliases or {}) do
    exposed[alias], exposed[alias .. "_"] = exposed[name], exposed[name .. "_"]
  end
  return setmetatable(cache, {
    lazy = { exposed },
    __index = function(_, name)
      local operator = exposed[name]
      if operator then
        cache[name] = exposure and operators[operator.name] or generate(operator)
        return cache[name]
      end
      return nil
    end,
  })
end

operators.declared = declared
operators.methods = lazily({}, C.DDP_AS_METHOD)
operators.functions = lazily({}, C.DDP_AS_METHOD + C.DDP_AS_FUNCTION)
operators.functional = lazily({}, C.DDP_AS_FUNCTIONAL)

return lazily(operators)
