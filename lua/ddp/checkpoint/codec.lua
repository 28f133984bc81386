--- Lua values as a description and named tensors, and back. docs/checkpoints.md defines the format.
---
--- A description lists tables, which refer to each other by number. So it keeps shared references and cycles, and
--- neither direction recurses. Keys are sorted, so equal values give equal bytes on every rank.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")
local shapes = require("ddp.internal.shape")

local C = native.C

local codec = {}

local LONGEST_NAME = 200
local KEY_ORDER = { number = 1, string = 2, boolean = 3 }
local CONSTANTS = { ["true"] = true, ["false"] = false, ["#nan"] = 0 / 0, ["#inf"] = 1 / 0, ["#-inf"] = -1 / 0 }

--- What a description has in the place of a tensor.
---@class ddp.checkpoint.Stored
---@field name string
---@field data ddp.Tensor a placeholder (ddp.checkpoint.transfer), or once it is fetched, the values on the CPU
---@field placeholder ddp.Tensor? what `data` was before it was fetched
---@field on_gpu boolean?
---@field requires_grad boolean?
---@field is_parameter boolean?
---@field split_dim integer? along which it was split over the ranks
---@field order integer[]? the dimensions from the outermost in memory, unless it was contiguous
local Stored = {}

--- The key that marks a stored list as a tensor's shape.
local SHAPE_MARK = "ddp/shape"

---@param value any
---@return boolean
function codec.is_stored(value)
  return getmetatable(value) == Stored
end

---@param key any
---@return boolean
function codec.is_key(key)
  return KEY_ORDER[type(key)] ~= nil
end

--- Whether a table is stored by its entries. The list that `model:parameters()` gives is, though it has a metatable.
---@param value any
---@return boolean
function codec.is_plain_table(value)
  local metatable = type(value) == "table" and getmetatable(value)
  return metatable == nil
    or shapes.is_shape(value)
    or (type(metatable) == "table" and rawget(metatable, "listed") ~= nil)
end

---@param first any
---@param second any
---@return boolean
local function precedes(first, second)
  if type(first) ~= type(second) then
    return KEY_ORDER[type(first)] < KEY_ORDER[type(second)]
  elseif type(first) == "boolean" then
    return second and not first
  end
  return first < second
end

---@param source table
---@param place string? for the error about a key that cannot be stored; without it, such keys are left out
---@return any[]
function codec.sorted_keys(source, place)
  local keys = {}
  for key in next, source do
    if codec.is_key(key) then
      keys[#keys + 1] = key
    elseif place then
      errors.raise("%s has %s as a key; keys must be strings, numbers or booleans", place, errors.describe(key))
    end
  end
  table.sort(keys, precedes)
  return keys
end

---@param character string
---@return string
local function escape(character)
  return ("%%%02X"):format(character:byte())
end

--- The name of an entry, for tensors and messages. It holds no slash, which sets apart the names that we choose.
---@param place string? of its table
---@param key any
---@return string
function codec.name_within(place, key)
  local name = tostring(key):gsub("[^%w_.%-]", escape)
  return (place and place .. "." .. name or name):sub(1, LONGEST_NAME)
end

---@param value string|number|boolean
---@return string
local function scalar_word(value)
  if type(value) == "string" then
    return "'" .. value:gsub('[%c"%%\\\128-\255]', escape)
  elseif type(value) == "number" then
    local short = ("%.14g"):format(value)
    return "#" .. (tonumber(short) == value and short or ("%.17g"):format(value))
  end
  return tostring(value)
end

---@param tensor ddp.Tensor
---@return integer[]?
local function memory_order(tensor)
  local info, order = handle.describe(tensor), {}
  if info.is_contiguous then
    return nil
  end
  for dim = 1, info.ndim do
    order[dim] = dim
  end
  table.sort(order, function(first, second)
    local difference = tonumber(info.stride[first - 1] - info.stride[second - 1])
    return difference > 0 or (difference == 0 and first < second)
  end)
  return order
end

--- Collects the tensors of a checkpoint, under names that differ.
---@class ddp.checkpoint.Writer
---@field tensors table<string, ddp.Tensor>
---@field places table<any, string> what to call a table, or a tensor of that id, and so what lies in it
---@field substitutes table<any, table> what to store in the place of a value, even of one that has a metatable, or of
--- a tensor of that id
---@field private uses table<string, integer>
local Writer = {}
Writer.__index = Writer

---@return ddp.checkpoint.Writer
function codec.writer()
  return setmetatable({ tensors = {}, places = {}, substitutes = {}, uses = { __metadata__ = 1 } }, Writer)
end

---@private
---@param tensor ddp.Tensor
---@param place string
---@return table
function Writer:add_tensor(tensor, place)
  if tensor.is_sparse then
    errors.raise("%s is a sparse tensor; store its to_dense()", place)
  end
  self.uses[place] = (self.uses[place] or 0) + 1
  local name = self.uses[place] > 1 and place .. "~" .. self.uses[place] or place
  self.tensors[name] = tensor:detach()
  return {
    name = name,
    on_gpu = tensor.device ~= "cpu" or nil,
    requires_grad = tensor.requires_grad and tensor.is_leaf or nil,
    is_parameter = tensor.is_parameter or nil,
    order = memory_order(tensor),
    split_dim = tensor.split_dim,
  }
end

--- Adds the description of `root` as the tensor `name`, and the tensors that it holds.
---@param name string
---@param root table
function Writer:describe(name, root)
  local tables, places, numbers, lines = { root }, { name }, { [root] = 1 }, {}
  local function reference(value, identity, parent, key)
    if not numbers[identity] then
      local place = self.places[identity] or codec.name_within(parent, key)
      tables[#tables + 1] = type(value) == "table" and value or self:add_tensor(value, place)
      places[#tables], numbers[identity] = place, #tables
    end
    return numbers[identity]
  end
  local function word(value, parent, key)
    local substitute = not codec.is_key(value)
      and (self.substitutes[value] or handle.is_tensor(value) and self.substitutes[value.id])
    if codec.is_key(value) then
      return scalar_word(value)
    elseif substitute or codec.is_plain_table(value) then
      return "@" .. reference(substitute or value, substitute or value, parent, key)
    elseif not handle.is_tensor(value) then
      codec.refuse(codec.name_within(parent, key), value)
    end
    return "$" .. reference(value, value.id, parent, key)
  end
  for number, source in ipairs(tables) do
    local entries = {}
    for position, key in ipairs(codec.sorted_keys(source, places[number])) do
      entries[position] = '"' .. scalar_word(key) .. '":"' .. word(rawget(source, key), places[number], key) .. '"'
    end
    entries[#entries + 1] = shapes.is_shape(source) and ('"%s":"true"'):format(scalar_word(SHAPE_MARK)) or nil
    lines[number] = "{" .. table.concat(entries, ",") .. "}"
  end
  local json, made = "[" .. table.concat(lines, ",\n") .. "]", ffi.new("ddp_tensor *[1]")
  memory.call_retrying(C.ddp_description_pack, json, #json, made)
  self.tensors[name] = handle.wrap(made[0])
end

---@param place string
---@param value any
function codec.refuse(place, value)
  errors.raise(
    "%s is %s, which cannot be stored; a checkpoint takes numbers, strings, booleans, tensors, plain tables, "
      .. "and objects with state_dict",
    place,
    type(value) == "table" and "a table with a metatable" or errors.describe(value)
  )
end

---@param digits string
---@return string
local function unescape(digits)
  return string.char(tonumber(digits, 16))
end

---@param word string
---@return string|number|boolean
local function scalar_of(word)
  local sign, value = word:sub(1, 1), CONSTANTS[word] ---@type string, any
  if value == nil then
    value = sign == "'" and word:sub(2):gsub("%%(%x%x)", unescape) or sign == "#" and tonumber(word:sub(2)) or nil
  end
  if value == nil then
    errors.raise("its description holds the unknown word %s", errors.describe(word))
  end
  return value
end

---@param dim any
---@param count integer
---@return boolean
local function is_dim(dim, count)
  return type(dim) == "number" and dim % 1 == 0 and dim >= 1 and dim <= count
end

---@param order any
---@param count integer
---@return boolean
local function is_order(order, count)
  local seen = {}
  for position = 1, type(order) == "table" and #order == count and count or 0 do
    seen[order[position] or 0] = true
  end
  for dim = 1, count do
    if not seen[dim] then
      return false
    end
  end
  return count > 0
end

--- The root of the description `name`. Each tensor in it is a ddp.checkpoint.Stored.
---@param name string
---@param tensors table<string, ddp.Tensor>
---@return table
function codec.read(name, tensors)
  local description = tensors[name] or errors.raise("it lacks the tensor %s", name)
  local words, bytes = ffi.new("char[?]", description:numel()), ffi.new("int64_t[1]")
  native.check(C.ddp_description_unpack(handle.pointer(description), words, bytes))
  local text, tables, stored = ffi.string(words, bytes[0]), {}, {}
  for word in text:gmatch("(%Z*)%z") do
    tables[#tables + 1] = word == "" and {} or nil
  end
  local number, key = 1, nil
  for word in text:gmatch("(%Z*)%z") do
    if word == "" then
      number = number + 1
    elseif key == nil then
      key = scalar_of(word)
      if key ~= key then
        errors.raise("its description has NaN as a key")
      end
    elseif word:find("^[@$]") then
      local target = tables[tonumber(word:sub(2)) or 0] or errors.raise("its description has no table %s", word)
      stored[#stored + 1] = word:find("^%$") and target or nil
      tables[number][key], key = target, nil
    else
      tables[number][key], key = scalar_of(word), nil
    end
  end
  for _, entries in ipairs(tables) do
    if entries[SHAPE_MARK] then
      shapes.from(entries)[SHAPE_MARK] = nil
    end
  end
  for _, tensor in ipairs(stored) do
    tensor.data, tensor.placeholder = tensors[tensor.name or false], nil
    if not tensor.data then
      errors.raise("it lacks the tensor %s", errors.describe(tensor.name))
    elseif tensor.order ~= nil and not is_order(tensor.order, tensor.data:dim()) then
      errors.raise("the order of the dimensions of %s is wrong", tensor.name)
    elseif tensor.split_dim ~= nil and not is_dim(tensor.split_dim, tensor.data:dim()) then
      errors.raise("%s has no dimension %s to be split along", tensor.name, errors.describe(tensor.split_dim))
    elseif tensor.requires_grad and not tensor.data:is_floating_point() then
      errors.raise("%s is to have a gradient, but is %s", tensor.name, tensor.data.dtype)
    end
    setmetatable(tensor, Stored)
  end
  return tables[1]
end

return codec
