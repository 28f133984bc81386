--- Tensors of known values in every kind of memory layout, and plain-Lua loops to check kernels against.
--- A layout is made by views alone, and its values are looked up by strides worked out here.
local ddp = require("ddp")
local device = require("spec.support").device

local layouts = {
  NAMES = { "row-major", "reversed", "channels-last", "gapped" },
  DTYPES = { "bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64" },
}

function layouts.numel(shape)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  return count
end

--- Small whole numbers, which every dtype holds exactly.
local function small_number(dtype)
  return math.random(dtype:find("^u") and 0 or -7, 7)
end

--- The dimensions from the outermost in memory to the innermost.
local function memory_order(ndim, layout)
  local order = {}
  for position = 1, ndim do
    order[position] = layout == "reversed" and ndim + 1 - position or position
  end
  if layout == "channels-last" and ndim > 2 then
    table.insert(order, table.remove(order, 2))
  end
  return order
end

--- Returns a tensor, and a function from a list of coordinates to its value. Coordinates are broadcast.
function layouts.make(shape, dtype, layout, generate)
  local order, gap = memory_order(#shape, layout), layout == "gapped" and 3 or 1
  local stored_shape, back, strides, count = {}, {}, {}, gap
  for position = #shape, 1, -1 do
    local dim = order[position]
    stored_shape[position], back[dim], strides[dim] = shape[dim], position, shape[dim] > 1 and count or 0
    count = count * shape[dim]
  end
  stored_shape[#shape + 1] = gap
  local values = {}
  for i = 1, count do
    values[i] = dtype == "bool" and math.random(0, 1) or (generate or small_number)(dtype)
  end
  local tensor = ddp.tensor(values, { dtype = dtype, device = device }):view(stored_shape):select(-1, gap)
  return tensor:permute(back),
    function(index)
      local offset = gap
      for dim = 1, #shape do
        offset = offset + (index[#index - #shape + dim] - 1) * strides[dim]
      end
      return values[offset]
    end
end

--- Calls `visit(index, position)` for each element in row-major order.
function layouts.each(shape, visit)
  local index = {}
  for dim = 1, #shape do
    index[dim] = 1
  end
  for position = 1, layouts.numel(shape) do
    visit(index, position)
    for dim = #shape, 1, -1 do
      index[dim] = index[dim] % shape[dim] + 1
      if index[dim] > 1 then
        break
      end
    end
  end
end

--- A tensor's elements in row-major order, with booleans as 0 and 1.
function layouts.numbers(tensor)
  local numbers = tensor:reshape(-1):double():tolist()
  for position, value in ipairs(numbers) do
    numbers[position] = value == true and 1 or value or 0
  end
  return numbers
end

--- Asserts that each element is exactly `expected(index, position)`.
function layouts.assert_elements(tensor, shape, expected, label)
  local actual_shape = table.concat(tensor.shape, ", ")
  assert(actual_shape == table.concat(shape, ", "), ("%s: the shape is {%s}"):format(label, actual_shape))
  local numbers = layouts.numbers(tensor)
  layouts.each(shape, function(index, position)
    local actual, wanted = numbers[position], expected(index, position)
    if actual ~= wanted and (actual == actual or wanted == wanted) then
      local place = ("%s: {%s} of {%s}"):format(label, table.concat(index, ", "), actual_shape)
      error(("%s is %.17g, expected %.17g"):format(place, actual, wanted), 0)
    end
  end)
end

--- Runs `action` with this many threads, and returns its result.
function layouts.with_threads(count, action)
  local before = ddp.get_num_threads()
  ddp.set_num_threads(count)
  local succeeded, result = pcall(action)
  ddp.set_num_threads(before)
  assert(succeeded, result)
  return result
end

return layouts
