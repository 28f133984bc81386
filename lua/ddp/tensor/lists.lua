--- Between tensors and nested Lua lists.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")
local second_results = require("ddp.internal.second_results")

local C = native.C

local lists = {}

---@type any
local one_number = ffi.new("double[1]")

--- Takes the handle, which must outlive a collection before a retry.
---@param tensor ddp.Tensor
---@param numbers ffi.cdata*
---@return integer status
local function read_numbers(tensor, numbers)
  return C.ddp_tensor_to_numbers(handle.pointer(tensor), numbers)
end

--- A tensor to read: the values of a split one, which all ranks must ask for together, or any other itself.
---@param tensor ddp.Tensor
---@param subject string what the user called
---@return ddp.Tensor
function lists.whole(tensor, subject)
  return tensor.split_dim and operators._whole(tensor:detach(), subject) or tensor
end

--- The same for the tensors among a table's values. It returns a copy if any of them is split.
---@param values table<any, any>
---@param subject string
---@return table<any, any>
function lists.whole_values(values, subject)
  local split_keys, copy = {}, {}
  for key, value in pairs(values) do
    split_keys[#split_keys + 1] = handle.is_tensor(value) and value.split_dim and key or nil
  end
  if #split_keys == 0 then
    return values
  end
  table.sort(split_keys, function(first, second)
    return tostring(first) < tostring(second)
  end)
  for key, value in pairs(values) do
    copy[key] = value
  end
  for _, key in ipairs(split_keys) do
    copy[key] = lists.whole(values[key], subject)
  end
  return copy
end

local EXACT_UP_TO, LOW_BITS = 2 ^ 53, 2 ^ 32

--- Raises if reading an int64 tensor has rounded an element, which then differs in its low bits.
---@param tensor ddp.Tensor not split
---@param numbers any what was read
---@param subject string
local function refuse_rounded(tensor, numbers, subject)
  local low_bits
  for position = 0, tensor:numel() - 1 do
    local number = numbers[position]
    if math.abs(number) >= EXACT_UP_TO then
      low_bits = low_bits or lists.numbers(tensor:remainder(LOW_BITS))
      if low_bits[position] ~= number % LOW_BITS then
        local message = "%s: no Lua number equals the int64 near %.0f; print the tensor, or round it with x:double()"
        errors.raise(message, subject, number)
      end
    end
  end
end

--- The value of a tensor of one element.
---@param tensor ddp.Tensor
---@return number|boolean
function lists.item(tensor)
  local info = handle.describe(checks("item"):tensor("input", tensor))
  if info.numel ~= 1 then
    errors.raise("item: the tensor has shape {%s}, not one element; use tolist", table.concat(tensor.shape, ", "))
  end
  tensor = info.split_dim > 0 and lists.whole(tensor, "item") or tensor
  memory.call_retrying(read_numbers, tensor, one_number)
  local number, dtype = one_number[0], tensor.dtype
  if dtype == "bool" then
    return number ~= 0
  elseif dtype == "int64" and math.abs(number) >= EXACT_UP_TO then
    refuse_rounded(tensor, { [0] = number }, "item")
  end
  return number
end

--- The elements as a C array of doubles, in row-major order.
---@param tensor ddp.Tensor
---@return any
function lists.numbers(tensor)
  local numbers = ffi.new("double[?]", tensor:numel() + 1)
  memory.call_retrying(read_numbers, lists.whole(tensor, "tolist"), numbers)
  return numbers
end

--- Lua's tables hold no more than this.
local MOST_LISTED = 2 ^ 27

--- The elements as nested lists; of a scalar, its value.
---@param tensor ddp.Tensor
---@return any
function lists.tolist(tensor)
  local shape, is_bool = checks("tolist"):tensor("input", tensor).shape, tensor.dtype == "bool"
  local entries = 1
  for _, size in ipairs(shape) do
    entries = entries * size
    if entries > MOST_LISTED then
      errors.raise("tolist: shape {%s} is too large for Lua lists", table.concat(shape, ", "))
    end
  end
  tensor = lists.whole(tensor, "tolist")
  local numbers, position = lists.numbers(tensor), -1
  if tensor.dtype == "int64" then
    refuse_rounded(tensor, numbers, "tolist")
  end
  local function nested(dim)
    if dim > #shape then
      position = position + 1
      if is_bool then
        return numbers[position] ~= 0
      end
      return numbers[position]
    end
    local list = {}
    for index = 1, shape[dim] do
      list[index] = nested(dim + 1)
    end
    return list
  end
  return nested(1)
end

---@param data any
---@return integer[] shape
---@return integer count
local function measure(data)
  local shape, count = {}, 1
  while type(data) == "table" do
    if #shape == C.DDP_MAX_DIMS then
      errors.raise("tensor: data is nested more than %d deep", C.DDP_MAX_DIMS)
    end
    shape[#shape + 1], count, data = #data, count * #data, data[1]
  end
  if count > MOST_LISTED then
    errors.raise("tensor: data of shape {%s} is too large to come from Lua lists", table.concat(shape, ", "))
  end
  return shape, count
end

local RANGES = { uint8 = { 0, 255 }, int32 = { -2 ^ 31, 2 ^ 31 - 1 }, int64 = { -2 ^ 63, 2 ^ 63 } }

--- Copies `data` into `numbers`, and returns whether it held only booleans.
---@param data any
---@param shape integer[]
---@param numbers any
---@param dtype string?
---@return boolean
local function flatten(data, shape, numbers, dtype)
  local count, booleans, path, range = 0, 0, {}, RANGES[dtype]
  local function refuse(dim, found, expected)
    local place = dim > 1 and "[" .. table.concat(path, "][", 1, dim - 1) .. "]" or ""
    errors.raise("tensor: data%s is %s, but must be %s", place, found, expected)
  end
  local function visit(value, dim)
    if dim <= #shape then
      if type(value) ~= "table" or #value ~= shape[dim] then
        local found = type(value) == "table" and #value ~= shape[dim] and "a list of " .. #value
        refuse(dim, found or errors.describe(value), "a list of " .. shape[dim])
      end
      for key in next, value do
        if type(key) ~= "number" then
          local found = "a table with the key " .. errors.describe(key)
          refuse(dim, found, "a list; options go in a table of their own, after the data")
        elseif key < 1 or key > shape[dim] or key % 1 ~= 0 then
          refuse(dim, "a table with a value at " .. key, "a list that counts from 1 and has no nil in it")
        end
      end
      second_results.check_list("tensor", value)
      for index = 1, shape[dim] do
        path[dim] = index
        visit(value[index], dim + 1)
      end
      return
    elseif handle.is_tensor(value) and value:numel() == 1 then
      value = lists.item(value)
    end
    if type(value) == "boolean" then
      value, booleans = value and 1 or 0, booleans + 1
    elseif type(value) ~= "number" then
      refuse(dim, errors.describe(value), handle.is_tensor(value) and "a number; use ddp.stack" or "a number")
    elseif range and not (value >= range[1] and value <= range[2]) then
      refuse(dim, errors.describe(value), "in the range of " .. dtype)
    end
    numbers[count], count = value, count + 1
  end
  visit(data, 1)
  return count > 0 and booleans == count
end

local TENSOR_ARGUMENTS = { "data", "dtype", "device", "requires_grad" }

--- tensor(data, dtype?, device?, requires_grad = false): a tensor from a number, a boolean, nested lists of them, or
--- another tensor.
---@param data any
---@param ... any
---@return ddp.Tensor
function lists.tensor(data, ...)
  local _, dtype, device, requires_grad
  if arguments.is_keywords(data) and data[1] == nil and select("#", ...) == 0 then
    data, dtype, device, requires_grad = arguments.parse("tensor", TENSOR_ARGUMENTS, data)
  else
    _, dtype, device, requires_grad = arguments.parse("tensor", TENSOR_ARGUMENTS, true, ...)
  end
  local check = checks("tensor")
  check:that("dtype", dtype, type(dtype or "") == "string", 'a dtype such as "float32"')
  check:that("device", device, type(device or "") == "string", 'a device such as "cpu"')
  local tensor
  if handle.is_tensor(data) then
    tensor = operators._convert(data:detach(), dtype or data.dtype, device or nil)
  else
    local shape, count = measure(data)
    ---@type any, any
    local numbers, result = ffi.new("double[?]", count + 1), ffi.new("ddp_tensor *[1]")
    local default = flatten(data, shape, numbers, dtype) and "bool" or nil
    local sizes = ffi.new("int64_t[?]", C.DDP_MAX_DIMS, shape)
    memory.call_retrying(C.ddp_tensor_from_numbers, numbers, sizes, #shape, dtype or default, device or nil, result)
    tensor = handle.wrap(result[0])
  end
  return check:boolean("requires_grad", requires_grad, false) and tensor:requires_grad_() or tensor
end

--- as_tensor(data, dtype?, device?): as ddp.tensor, but a tensor is only converted, as by `to`, and keeps its history.
---@param data any
---@param ... any
---@return ddp.Tensor
function lists.as_tensor(data, ...)
  local dtype, device = arguments.parse("as_tensor", { "dtype", "device" }, ...)
  return handle.is_tensor(data) and operators.to(data, dtype, device) or lists.tensor(data, dtype, device)
end

--- new_tensor(input, data, dtype?, device?, requires_grad = false): ddp.tensor, with the input's dtype and device.
---@param tensor ddp.Tensor
---@param data any
---@param ... any
---@return ddp.Tensor
function lists.new_tensor(tensor, data, ...)
  local dtype, device, requires_grad = arguments.parse("new_tensor", { "dtype", "device", "requires_grad" }, ...)
  checks("new_tensor"):tensor("input", tensor)
  return lists.tensor(data, dtype or tensor.dtype, device or tensor.device, requires_grad)
end

return lists
