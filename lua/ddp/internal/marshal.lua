--- Turns Lua values into the engine's ddp_value, and back. The engine checks them against the signature.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local generator = require("ddp.internal.generator")
local handle = require("ddp.internal.handle")
local native = require("ddp.internal.native")
local second_results = require("ddp.internal.second_results")

local C = native.C
local is_tensor, pointer, wrap = handle.is_tensor, handle.pointer, handle.wrap

local marshal = {}

---@type any
local slots = ffi.new("ddp_value[?]", C.DDP_MAX_ARGUMENTS)
---@type any
local results = ffi.new("ddp_value[?]", C.DDP_MAX_RESULTS)
marshal.slots, marshal.results = slots, results

--- What each slot's list or description points to.
local buffers, capacities = {}, {}
local descriptions = {} -- luacheck: ignore 241 (it only keeps them alive)

---@param position integer
---@param count integer
---@return any
local function buffer_for(position, count)
  if count > (capacities[position] or -1) then
    capacities[position] = 2 * count + 8
    buffers[position] = ffi.new("int64_t[?]", capacities[position])
  end
  return buffers[position]
end

---@param position integer
---@param description string
local function put_foreign(position, description)
  descriptions[position] = description
  slots[position].kind, slots[position].text = C.DDP_FOREIGN, description
end

--- Stores anything but a table, for which it returns false.
---@param position integer from 0
---@param value any
---@return boolean
function marshal.put_single(position, value)
  local slot, kind = slots[position], type(value)
  if kind == "cdata" and is_tensor(value) then
    slot.kind, slot.tensor = C.DDP_TENSOR, pointer(value)
  elseif kind == "nil" then
    slot.kind = C.DDP_NIL
  elseif kind == "number" then
    slot.kind, slot.number = C.DDP_NUMBER, value
  elseif kind == "boolean" then
    slot.kind, slot.integer = C.DDP_BOOLEAN, value and 1 or 0
  elseif kind == "string" then
    slot.kind, slot.text = C.DDP_TEXT, value
  elseif kind == "table" then
    return false
  else
    put_foreign(position, errors.describe(value))
  end
  return true
end

---@param position integer
---@param list any[]
local function put_list(position, list)
  local slot, count = slots[position], #list
  local entries = 0
  for _ in next, list do
    entries = entries + 1
  end
  if entries ~= count then
    put_foreign(position, "a list with a gap or a keyword in it; keywords go in a table of their own, after it")
    return
  elseif count > 1 and second_results.are_pair(list[count - 1], list[count]) then
    put_foreign(position, "one that ends with " .. second_results.EXPLANATION)
    return
  end
  local buffer = buffer_for(position, count)
  local holds_tensors = is_tensor(list[1])
  slot.kind, slot.count, slot.integers = holds_tensors and C.DDP_TENSORS or C.DDP_INTEGERS, count, buffer
  for index = 1, count do
    local item = list[index]
    if holds_tensors and is_tensor(item) then
      buffer[index - 1] = ffi.cast("intptr_t", pointer(item))
    elseif not holds_tensors and type(item) == "number" and item % 1 == 0 and math.abs(item) < 2 ^ 63 then
      buffer[index - 1] = item
    else
      put_foreign(position, ("a list whose item %d is %s"):format(index, errors.describe(item)))
      return
    end
  end
end

--- Stores anything but a table that may hold keywords, for which it returns false.
---@param position integer
---@param value any
---@return boolean
function marshal.put_single_or_list(position, value)
  if type(value) ~= "table" then
    return (marshal.put_single(position, value))
  elseif type(value[1]) == "nil" then
    return false
  end
  put_list(position, value)
  return true
end

--- Stores anything.
---@param position integer
---@param value any
function marshal.put(position, value)
  if marshal.put_single_or_list(position, value) then
    return
  elseif generator.is_generator(value) then
    slots[position].kind, slots[position].tensor = C.DDP_GENERATOR, pointer(value.state)
  elseif next(value) == nil then
    put_list(position, value)
  else
    put_foreign(position, "a table that is not a list")
  end
end

---@param result any
---@return any
local function to_lua(result)
  local kind = result.kind
  if kind == C.DDP_TENSOR then
    return wrap(result.tensor)
  elseif kind == C.DDP_NUMBER then
    return result.number
  elseif kind == C.DDP_INTEGER then
    return tonumber(result.integer)
  elseif kind == C.DDP_BOOLEAN then
    return result.integer ~= 0
  elseif kind == C.DDP_TEXT then
    return ffi.string(result.text)
  elseif kind == C.DDP_NIL then
    return nil
  end
  local list = {}
  for index = 0, result.count - 1 do
    list[index + 1] = kind == C.DDP_TENSORS and wrap(result.tensors[index]) or tonumber(result.integers[index])
  end
  return list
end

--- Returns the results of the last call.
---@param may_give_positions boolean? whether a second result of integers holds the positions of the first
---@return any ...
function marshal.take_results(may_give_positions)
  local first = to_lua(results[0])
  if results[0].kind == C.DDP_NIL or results[1].kind == C.DDP_NIL then
    return first
  end
  local all = { first }
  while results[#all].kind ~= C.DDP_NIL do
    all[#all + 1] = to_lua(results[#all])
  end
  if may_give_positions and is_tensor(all[2]) and all[2].dtype == "int64" then
    second_results.note(first, all[2])
  end
  return unpack(all)
end

return marshal
