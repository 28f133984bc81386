--- Reads and writes JSON. The engine parses and prints; this converts between its items and Lua's values.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local native = require("ddp.internal.native")
local shapes = require("ddp.internal.shape")
local strings = require("ddp.internal.strings")

local C = native.C

local EXACT_LIMIT, MOST_INDENT = 2 ^ 53, 31
local ARRAY = {}

local json = {}

--- JSON's null, which a table can hold where it could not hold nil.
json.null = newproxy(true)
getmetatable(json.null).__tostring = function()
  return "null"
end

--- Marks a table as an array, so that it is encoded as [] even when it is empty.
---@param list table? a new one by default
---@return table list
function json.array(list)
  list = list == nil and {} or list
  local is_plain = type(list) == "table" and (shapes.is_plain(list) or getmetatable(list) == ARRAY)
  return setmetatable(checks("json.array"):that("list", list, is_plain, "a table with no metatable"), ARRAY)
end

---@param items any
---@param index integer from 0
---@param null any
---@return any value
---@return integer next_index
local function to_lua(items, index, null)
  local item = items[index]
  local kind = item.kind
  index = index + 1
  if kind == C.DDP_JSON_STRING then
    return ffi.string(item.text, item.size), index
  elseif kind == C.DDP_JSON_INTEGER then
    local integer = item.integer
    return integer >= -EXACT_LIMIT and integer <= EXACT_LIMIT and tonumber(integer) or integer, index
  elseif kind == C.DDP_JSON_FLOAT then
    return item.number, index
  elseif kind == C.DDP_JSON_BOOLEAN then
    return item.integer ~= 0, index
  elseif kind == C.DDP_JSON_NULL then
    return null, index
  end
  local members = kind == C.DDP_JSON_ARRAY and setmetatable({}, ARRAY) or {}
  for position = 1, tonumber(item.size) do
    local key = kind == C.DDP_JSON_ARRAY and position or ffi.string(items[index].key)
    members[key], index = to_lua(items, index, null)
  end
  return members, index
end

--- decode(text, null_as_nil = false, integers_as_floats = false): the value of a JSON text. null becomes json.null, and
--- an integer beyond 2^53 an int64_t, unless the options say otherwise.
---@param ... any
---@return any
function json.decode(...)
  local check = checks("json.decode")
  local text, null_as_nil, as_floats =
    arguments.parse("json.decode", { "text", "null_as_nil", "integers_as_floats" }, ...)
  check:that("text", text, type(text) == "string", "a string")
  null_as_nil = check:boolean("null_as_nil", null_as_nil, false)
  as_floats = check:boolean("integers_as_floats", as_floats, false)
  text = text:sub(1, 3) == "\239\187\191" and text:sub(4) or text
  ---@type any
  local document = ffi.new("ddp_json *[1]")
  if C.ddp_json_decode(text, #text, as_floats, document) ~= C.DDP_OK then
    errors.raise("json.decode: %s", ffi.string(C.ddp_last_error()))
  end
  local owner = ffi.gc(document[0], C.ddp_json_release)
  local value = to_lua(C.ddp_json_items(owner), 0, not null_as_nil and json.null or nil)
  C.ddp_json_release(ffi.gc(owner, nil))
  return value
end

--- The items of a value, as parallel lists.
---@class ddp.json.Encoder
---@field count integer
---@field kinds integer[]
---@field keys (string|integer)[]
---@field values any[] for an array or object, the number of its members
---@field path (string|integer)[] the keys that lead to the current value
---@field is_open table<table, boolean> the tables along that path

---@param encoder ddp.json.Encoder
---@param problem string
---@param ... any
local function refuse(encoder, problem, ...)
  local place = "value"
  for depth = 1, math.min(#encoder.path, 16) do
    local key = encoder.path[depth]
    place = place .. (tostring(key):find("^[%a_][%w_]*$") and "." .. key or ("[%s]"):format(errors.describe(key)))
  end
  errors.raise("json.encode: %s%s %s", place, #encoder.path > 16 and "..." or "", problem:format(...))
end

---@param encoder ddp.json.Encoder
---@param value any anything but a table
---@return integer kind
---@return any value
local function scalar_item(encoder, value)
  if type(value) == "string" then
    return C.DDP_JSON_STRING, value
  elseif type(value) == "boolean" then
    return C.DDP_JSON_BOOLEAN, value and 1 or 0
  elseif type(value) == "nil" or rawequal(value, json.null) then
    return C.DDP_JSON_NULL, 0
  elseif type(value) == "number" or ffi.istype("double", value) then
    local number = tonumber(value) --[[@as number]]
    if number ~= number or math.abs(number) == math.huge then
      refuse(encoder, "is %s, which JSON cannot hold", number)
    end
    local is_integer = type(value) == "number" and number % 1 == 0 and math.abs(number) <= EXACT_LIMIT
    return is_integer and C.DDP_JSON_INTEGER or C.DDP_JSON_FLOAT, number
  elseif not (ffi.istype("int64_t", value) or (ffi.istype("uint64_t", value) and value < 2 ^ 63)) then
    local advice = handle.is_tensor(value) and "; call :tolist() or :item()" or ""
    refuse(encoder, "is %s, which JSON cannot hold%s", errors.describe(value), advice)
  end
  return C.DDP_JSON_INTEGER, value
end

---@param encoder ddp.json.Encoder
---@param members table
---@return integer kind
---@return integer count
local function table_item(encoder, members)
  local names, positions, last = 0, 0, 0
  for key in pairs(members) do
    if type(key) == "string" and not key:find("\0", 1, true) then
      names = names + 1
    elseif type(key) == "number" and key % 1 == 0 and key >= 1 then
      positions, last = positions + 1, math.max(last, key)
    else
      local what = type(key) == "string" and "with a zero byte" or errors.describe(key)
      refuse(encoder, "has a key %s, but keys must be names, or positions from 1", what)
    end
  end
  local is_array = positions > 0 or getmetatable(members) == ARRAY
  if is_array and names > 0 then
    refuse(encoder, "has both positions and names; it must be an array or an object")
  elseif last > positions then
    refuse(encoder, "has %d values but goes up to position %.0f; put json.null in the gaps", positions, last)
  end
  return is_array and C.DDP_JSON_ARRAY or C.DDP_JSON_OBJECT, names + positions
end

---@param encoder ddp.json.Encoder
---@param value any
local function add_items(encoder, value)
  local index, path, is_table = encoder.count + 1, encoder.path, type(value) == "table"
  local depth = #path
  local kind, content = (is_table and table_item or scalar_item)(encoder, value)
  encoder.count, encoder.kinds[index], encoder.values[index], encoder.keys[index] = index, kind, content, path[depth]
  if not is_table then
    return
  elseif encoder.is_open[value] then
    refuse(encoder, "is a table that contains itself")
  elseif depth >= C.DDP_JSON_MAX_DEPTH then
    refuse(encoder, "is nested more than %d deep", C.DDP_JSON_MAX_DEPTH)
  end
  encoder.is_open[value] = true
  for key, member in (kind == C.DDP_JSON_ARRAY and ipairs or pairs)(value) do
    path[depth + 1] = key
    add_items(encoder, member)
  end
  encoder.is_open[value], path[depth + 1] = nil, nil
end

--- The result points to the encoder's strings.
---@param encoder ddp.json.Encoder
---@return ffi.cdata*
local function to_items(encoder)
  ---@type any
  local items = ffi.new("ddp_json_item[?]", encoder.count)
  for index = 1, encoder.count do
    local item, kind, key, value = items[index - 1], encoder.kinds[index], encoder.keys[index], encoder.values[index]
    item.kind, item.key = kind, type(key) == "string" and key or nil
    if kind == C.DDP_JSON_STRING then
      item.text, item.size = value, #value
    elseif kind == C.DDP_JSON_ARRAY or kind == C.DDP_JSON_OBJECT then
      item.size = value
    elseif kind == C.DDP_JSON_FLOAT then
      item.number = value
    else
      item.integer = value
    end
  end
  return items
end

--- encode(value, indent = 0): the JSON text of a value, with sorted keys. A table with keys from 1 up is an array, and
--- one with names, or none, is an object. With `indent`, each member gets a line, indented by so many spaces.
---@param value any
---@param ... any
---@return string
function json.encode(value, ...)
  local check = checks("json.encode")
  local indent = check:integer("indent", arguments.parse("json.encode", { "indent" }, ...), 0, 0)
  check:that("indent", indent, indent <= MOST_INDENT, "at most " .. MOST_INDENT)
  ---@type ddp.json.Encoder
  local encoder = { count = 0, kinds = {}, keys = {}, values = {}, path = {}, is_open = {} }
  add_items(encoder, value)
  ---@type any
  local text = ffi.new("ddp_strings *[1]")
  native.check(C.ddp_json_encode(to_items(encoder), encoder.count, indent, text))
  return strings.take(text[0])[1]
end

return json
