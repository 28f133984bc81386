local ddp = require("ddp")
local device = require("spec.support").device
local layouts = require("spec.support.layouts")

local function add(a, b)
  return a + b
end

--- Folds a tensor's values over `dims` in Lua. Returns the kept shape, the totals, and where each last changed.
local function fold(shape, at, dims, combine)
  local kept, totals, changed_at = { unpack(shape) }, {}, {}
  for _, dim in ipairs(dims) do
    kept[dim] = 1
  end
  layouts.each(shape, function(index)
    local slot = 0
    for dim, size in ipairs(kept) do
      slot = slot * size + (size > 1 and index[dim] - 1 or 0)
    end
    local before = totals[slot + 1]
    totals[slot + 1] = before and combine(before, at(index)) or at(index)
    changed_at[slot + 1] = totals[slot + 1] ~= before and index[dims[1]] or changed_at[slot + 1]
  end)
  return kept, totals, changed_at
end

local function check(shape, dims, dtype, layout, generate)
  local x, at = layouts.make(shape, dtype, layout, generate)
  local label = (" over {%s} of %s %s {%s}"):format(table.concat(dims, ", "), layout, dtype, table.concat(shape, ", "))
  for name, combine in pairs({ sum = add, amax = math.max, amin = math.min }) do
    local kept, totals, changed_at = fold(shape, at, dims, combine)
    layouts.assert_elements(x[name](x, dims, true), kept, function(_, position)
      return totals[position]
    end, name .. label)
    if name ~= "sum" and #dims == 1 then
      layouts.assert_elements(x["arg" .. name:sub(2)](x, dims[1], true), kept, function(_, position)
        return changed_at[position]
      end, "arg" .. name:sub(2) .. label)
    end
  end
end

describe("reduction kernels", function()
  before_each(function()
    math.randomseed(1)
  end)

  it("reduce any dimensions of any layout, and the first of equal extremes wins", function()
    for _, layout in ipairs(layouts.NAMES) do
      for _, dims in ipairs({ { 1 }, { 2 }, { 4 }, { 1, 3 }, { 3, 4 }, { 1, 3, 4 }, { 1, 2, 3, 4 } }) do
        check({ 3, 18, 5, 21 }, dims, "float32", layout)
      end
    end
  end)

  it("take every dtype", function()
    for _, dtype in ipairs(layouts.DTYPES) do
      check({ 20, 19 }, { 1 }, dtype, "row-major")
      check({ 20, 19 }, { 2 }, dtype, "row-major")
    end
  end)

  it("cover lengths around a vector, a chunk and a slice", function()
    local shapes = { { 15, 17 }, { 81, 79 }, { 2, 1025 }, { 70001, 1 }, { 33001, 3 }, { 300, 257 }, { 7001, 10 } }
    for position, shape in ipairs(shapes) do
      layouts.with_threads(2, function()
        for dim = 1, 2 do
          check(shape, { dim }, position % 2 == 0 and "float32" or "int32", "row-major", function()
            return math.random(-9000, 9000)
          end)
        end
      end)
    end
  end)

  it("let the first NaN win wherever it is", function()
    for _, place in ipairs({ 1, 16, 17, 70, 99, 100 }) do
      local rows = {}
      for row = 1, 100 do
        local value = (row == place or row == 100) and 0 / 0 or row
        rows[row] = { value, value, value, value, value, value, value, value, value }
      end
      local matrix = ddp.tensor(rows, { device = device })
      for dim, x in ipairs({ matrix, matrix:t():contiguous() }) do
        assert.is_true(x:amax(dim):isnan():all():item() and x:amin(dim):isnan():all():item())
        assert.are.same({ place, place }, { x:argmax(dim):tolist()[9], x:argmin(dim):tolist()[1] })
      end
    end
  end)

  it("keep long float32 sums accurate", function()
    local tenths = ddp.full({ 250000, 16 }, 0.1, { device = device })
    assert.is_near(400000, tenths:sum():item(), 0.1)
    assert.is_near(25000, tenths:sum(1):tolist()[16], 0.01)
    assert.is_near(0.1, tenths:mean():item(), 3e-8)
  end)

  it("give the same bits on any number of threads", function()
    ddp.manual_seed(1)
    local x = ddp.randn({ 3001, 101 }, { dtype = "float64", device = device })
    local function sums()
      return { x:sum():item(), x:sum(1):tolist(), x:sum(2):tolist() }
    end
    assert.are.same(layouts.with_threads(1, sums), layouts.with_threads(3, sums))
  end)

  it("make running sums along any dimension", function()
    for _, dtype in ipairs({ "int64", "float32", "float64" }) do
      for _, layout in ipairs(layouts.NAMES) do
        local x, at = layouts.make({ 2, 1030, 3 }, dtype, layout)
        local sums = {}
        layouts.assert_elements(x:cumsum(2), { 2, 1030, 3 }, function(index)
          sums[index[3]] = (index[2] > 1 and sums[index[3]] or 0) + at(index)
          return sums[index[3]]
        end, layout)
      end
    end
  end)
end)
