local ddp = require("ddp")
local device = require("spec.support").device
local layouts = require("spec.support.layouts")
local tensors = require("spec.support.tensors")

local function indices(shape, limit, layout)
  return layouts.make(shape, "int64", layout, function()
    return math.random(limit)
  end)
end

local function replaced(list, position, value)
  local copy = { unpack(list) }
  copy[position] = value
  return copy
end

--- Checks a gather and a scatter_add that use `count` indices along `dim`.
local function check(shape, dim, count, dtype, layout, moves_rows)
  local x, x_at = layouts.make(shape, dtype, layout)
  local walked = replaced(shape, dim, count)
  local index_shape = {}
  for d, size in ipairs(walked) do
    index_shape[d] = (d == dim or not moves_rows) and size or 1
  end
  local index, index_at = indices(index_shape, shape[dim], "reversed")
  index = index:expand(walked)
  local label = ("%s %s along %d"):format(layout, dtype, dim)
  layouts.assert_elements(x:gather(dim, index), walked, function(place)
    return x_at(replaced(place, dim, index_at(place)))
  end, "gather of " .. label)

  local source, source_at = layouts.make(walked, dtype, "row-major")
  local added = {}
  layouts.each(walked, function(place)
    local key = table.concat(replaced(place, dim, index_at(place)), " ")
    added[key] = (added[key] or 0) + source_at(place)
  end)
  layouts.assert_elements(x:scatter_add(dim, index, source), shape, function(place)
    local sum = x_at(place) + (added[table.concat(place, " ")] or 0)
    return dtype == "bool" and math.min(sum, 1) or sum
  end, "scatter_add of " .. label)
end

describe("index kernels", function()
  before_each(function()
    math.randomseed(1)
  end)

  it("gather and add elements and rows, in every dtype and layout", function()
    for position, dtype in ipairs(layouts.DTYPES) do
      for dim = 1, 3 do
        check({ 4, 3, 19 }, dim, 6, dtype, layouts.NAMES[position % 4 + 1], false)
        check({ 4, 3, 19 }, dim, 6, dtype, "row-major", true)
      end
    end
  end)

  it("lose no repeated index on several threads", function()
    layouts.with_threads(2, function()
      check({ 5, 257 }, 1, 300, "float32", "row-major", true)
      check({ 301, 5 }, 2, 250, "float32", "row-major", false)
    end)
  end)

  it("assign without adding", function()
    local index = ddp.tensor({ 3, 1 }, { dtype = "int64", device = device })
    local result = ddp.ones({ 3 }, { device = device }):scatter(1, index, ddp.tensor({ 5, 7 }, { device = device }))
    assert.are.same({ 7, 1, 5 }, result:tolist())
  end)

  it("name the first index that is out of range, in row-major order", function()
    local x = ddp.zeros({ 2, 3 }, { device = device })
    local function transposed(rows)
      return ddp.tensor(rows, { dtype = "int64", device = device }):t()
    end
    tensors.assert_raises(function()
      x:gather(2, transposed({ { 1, 9 }, { 4, 1 } })):tolist()
    end, "gather: index[2] is 4, but positions count from 1 to 3")
    tensors.assert_raises(function()
      x:gather(2, transposed({ { 1, 1 }, { 1, 0 } })):tolist()
    end, "index[4] is 0", "add 1 to 0-based")
  end)
end)
