local ddp = require("ddp")
local device = require("spec.support").device
local layouts = require("spec.support.layouts")

local NAN, INF = 0 / 0, math.huge

local function tensor(values, dtype)
  return ddp.tensor(values, { dtype = dtype, device = device })
end

local function assert_list(actual, expected)
  layouts.assert_elements(actual, { #expected }, function(_, position)
    return expected[position]
  end, actual.dtype)
end

local function check_difference(shape, other_shape, dtype, layout, other_layout)
  local x, x_at = layouts.make(shape, dtype, layout)
  local y, y_at = layouts.make(other_shape, "float32", other_layout)
  layouts.assert_elements(x - y, shape, function(index)
    return x_at(index) - y_at(index)
  end, ("%s %s - %s {%s}"):format(layout, dtype, other_layout, table.concat(other_shape, ", ")))
end

describe("pointwise kernels", function()
  before_each(function()
    math.randomseed(1)
  end)

  it("cover every length around a vector, a chunk and a thread's share", function()
    for _, count in ipairs({ 1, 15, 16, 17, 1023, 1024, 1025, 8191, 8193, 65535, 65536, 73729 }) do
      layouts.with_threads(count % 2 + 1, function()
        check_difference({ count }, { count }, "float32", "row-major", "row-major")
        check_difference({ count }, { 1 }, "int32", "gapped", "row-major")
      end)
    end
  end)

  it("combine any two layouts", function()
    for _, shape in ipairs({ { 2, 3, 5, 7 }, { 2, 33, 9, 5 }, { 7, 1030 }, { 70, 41 }, { 400, 3 }, { 8, 8 } }) do
      for _, layout in ipairs(layouts.NAMES) do
        for _, other_layout in ipairs(layouts.NAMES) do
          check_difference(shape, shape, "float32", layout, other_layout)
        end
      end
    end
  end)

  it("broadcast along any dimensions, on several threads", function()
    layouts.with_threads(3, function()
      for _, other_shape in ipairs({ { 37 }, { 29, 1 }, { 33, 1, 1 }, { 3, 1, 29, 1 }, { 3, 33, 1, 37 } }) do
        for _, layout in ipairs({ "row-major", "channels-last" }) do
          check_difference({ 3, 33, 29, 37 }, other_shape, "float32", layout, "row-major")
        end
      end
    end)
  end)

  it("convert between all dtypes and layouts", function()
    local shape = { 2, 11, 3, 6 }
    for _, from in ipairs(layouts.DTYPES) do
      for _, to in ipairs(layouts.DTYPES) do
        for position, layout in ipairs(layouts.NAMES) do
          local source, at = layouts.make(shape, from, layout)
          local destination = layouts.make(shape, to, layouts.NAMES[position % 4 + 1])
          layouts.assert_elements(destination:copy_(source), shape, function(index)
            local value = at(index)
            return to == "bool" and (value ~= 0 and 1 or 0) or to == "uint8" and value % 256 or value
          end, from .. " to " .. to)
        end
      end
    end
  end)

  it("work in place, and leave the gaps of a view alone", function()
    local whole, at = layouts.make({ 50, 70 }, "bfloat16", "row-major")
    local part = whole:narrow(2, 3, 33)
    part:mul_(part)
    layouts.assert_elements(whole, { 50, 70 }, function(index)
      return at(index) ^ (index[2] >= 3 and index[2] <= 35 and 2 or 1)
    end, "squares")
  end)

  it("agree with Lua on the exact formulas, in every arithmetic type", function()
    local function flag(condition)
      return condition and 1 or 0
    end
    -- stylua: ignore
    local references = {
      add = function(a, b) return a + b end,
      mul = function(a, b) return a * b end,
      maximum = math.max,
      minimum = math.min,
      eq = function(a, b) return flag(a == b) end,
      ne = function(a, b) return flag(a ~= b) end,
      lt = function(a, b) return flag(a < b) end,
      le = function(a, b) return flag(a <= b) end,
      gt = function(a, b) return flag(a > b) end,
      ge = function(a, b) return flag(a >= b) end,
      logical_and = function(a, b) return flag(a ~= 0 and b ~= 0) end,
      logical_or = function(a, b) return flag(a ~= 0 or b ~= 0) end,
    }
    for _, dtype in ipairs({ "int32", "int64", "float16", "float32", "float64" }) do
      local x, x_at = layouts.make({ 99 }, dtype, "row-major")
      local y, y_at = layouts.make({ 99 }, dtype, "row-major")
      for name, reference in pairs(references) do
        layouts.assert_elements(x[name](x, y), { 99 }, function(index)
          return reference(x_at(index), y_at(index))
        end, name .. " of " .. dtype)
      end
    end
  end)

  it("let NaN win, and round halves to even", function()
    for _, dtype in ipairs({ "float16", "float32", "float64" }) do
      local x, y = tensor({ NAN, 1, -INF, INF }, dtype), tensor({ 1, NAN, 2, 2 }, dtype)
      assert_list(x:maximum(y), { NAN, NAN, 2, INF })
      assert_list(x:minimum(y), { NAN, NAN, -INF, 2 })
      assert_list(x:clamp(-3, 3), { NAN, 1, -3, 3 })
      assert_list(x:relu(), { NAN, 1, 0, INF })
      assert_list(x:isnan(), { 1, 0, 0, 0 })
      assert_list(x:isfinite(), { 0, 1, 0, 0 })
      assert_list(tensor({ 0.5, 1.5, 2.5, -2.5, -0.75 }, dtype):round(), { 0, 2, 2, -2, -1 })
    end
  end)

  it("wrap integers around", function()
    local lowest = tensor({ -2 ^ 62 }, "int64") * 2
    assert_list(-lowest, { -2 ^ 63 })
    assert_list(lowest:abs(), { -2 ^ 63 })
    assert_list(lowest + lowest, { 0 })
    assert_list(tensor({ 2, -3 }, "int64"):pow(tensor({ 64, 3 }, "int64")), { 0, -27 })
    assert_list(tensor({ 2 ^ 31 - 1 }, "int32") + 1, { -2 ^ 31 })
    assert_list(tensor({ 200 }, "uint8") + 100, { 44 })
  end)

  it("turn any real into an integer or a bool", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      local x = tensor({ NAN, INF, -1e30, -2.75, 0.25, 0 }, dtype)
      assert_list(x:to("int32"), { 0, 2 ^ 31 - 1, -2 ^ 31, -2, 0, 0 })
      assert_list(x:to("int64"), { 0, 2 ^ 63, -2 ^ 63, -2, 0, 0 })
      assert_list(x:to("bool"), { 1, 1, 1, 1, 1, 0 })
    end
  end)

  it("round to the nearest 16-bit real, ties to even", function()
    local halves = { 2049, 2051, 65519, 65520, 2 ^ -24, 2 ^ -25, 3 * 2 ^ -25, -1e-9, -INF, NAN }
    assert_list(tensor(halves, "float32"):to("float16"), { 2048, 2052, 65504, INF, 2 ^ -24, 0, 2 ^ -23, 0, -INF, NAN })
    assert_list(tensor({ 257, 259, 3.4e38, -INF, NAN }, "float32"):to("bfloat16"), { 256, 260, INF, -INF, NAN })
  end)
end)
