-- The GPU's primitives against the CPU's, at sizes on both sides of a warp, a block and a grid.
if require("spec.support").device == "cpu" then
  return
end

local assert_close = require("spec.support.tensors").assert_close
local ddp = require("ddp")
local operators = require("ddp.internal.operators")

local DTYPES = { "bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64" }
local ROUNDING = { float16 = 2e-3, bfloat16 = 2e-2, float32 = 1e-5, float64 = 1e-12 }

local function normal(shape, dtype)
  return ddp.randn(shape, { device = "cpu" }):to(dtype or "float32")
end

--- Small whole numbers: they repeat, and their sums are exact in any order.
local function whole(shape, dtype, low, high)
  return ddp.randint(low or 0, high or 3, shape, { device = "cpu" }):to(dtype or "int64")
end

--- Runs `action` on the inputs and on their copies on the GPU, and compares all results.
local function assert_same(action, inputs, tolerance)
  local copies = {}
  for position, input in ipairs(inputs) do
    copies[position] = input:cuda()
  end
  local actual, expected = { action(unpack(copies)) }, { action(unpack(inputs)) }
  assert.is_true(#expected > 0)
  for position, result in ipairs(expected) do
    assert.are.equal(copies[1].device, actual[position].device)
    assert.are.equal(result.dtype, actual[position].dtype)
    assert_close(actual[position], result, tolerance or 0)
  end
end

describe("CUDA primitives", function()
  before_each(function()
    ddp.manual_seed(5)
  end)

  it("convert between all dtypes, as vectors and one by one", function()
    for _, from in ipairs(DTYPES) do
      for _, to in ipairs(DTYPES) do
        assert_same(function(x)
          return x:to(to), x:narrow(1, 2, 37):to(to)
        end, { (normal({ 40 }):abs() * 20):floor():mul(0.75):to(from) })
      end
    end
  end)

  it("apply formulas to dense, broadcast, strided and unaligned operands", function()
    for dtype, tolerance in pairs(ROUNDING) do
      for _, width in ipairs({ 7, 12, 264 }) do
        assert_same(function(x, row, column, mask)
          return x:tanh(),
            x * row,
            x - column,
            x * 2,
            x:gt(row),
            ddp.where(mask, x, row),
            x:t():exp(),
            x:narrow(2, 2, width - 3) + 1,
            x:clone():add_(x),
            x + row:double()
        end, {
          normal({ 5, width }, dtype),
          normal({ width }, dtype),
          normal({ 5, 1 }, dtype),
          whole({ 5, width }, "bool", 0, 1),
        }, tolerance)
      end
    end
    assert_same(function(x, y)
      return x * y + 2 ^ 40, ddp.maximum(x, y)
    end, { whole({ 3, 1, 50 }, "int64", -2 ^ 20, 2 ^ 20), whole({ 4, 1 }, "int32", -9, 9) })
  end)

  it("map the last elements of a long array that vectors do not cover", function()
    assert_same(function(x)
      return x + 1, x:bfloat16() * 2
    end, { normal({ 2 ^ 16 + 3 }) })
  end)

  it("change layouts through partial tiles", function()
    for _, dtype in ipairs({ "uint8", "bfloat16", "float32", "float64" }) do
      assert_same(function(x)
        return x:transpose(2, 3):contiguous(), x:permute(3, 1, 2):contiguous()
      end, { whole({ 2, 33, 70 }, dtype, 0, 200) })
    end
  end)

  it("reduce inner, outer and scattered dimensions", function()
    local shapes = { { 1, 1 }, { 3, 31 }, { 33, 5 }, { 5, 600 }, { 600, 40 }, { 9000, 3 }, { 2, 20000 }, { 300, 130 } }
    for _, shape in ipairs(shapes) do
      for _, dtype in ipairs({ "int32", "bfloat16", "float32" }) do
        assert_same(function(x)
          return x:sum(), x:sum(1), x:sum(2), x:amax(1), x:amin(2), x:argmax(1), x:argmin(2), x:argmax()
        end, { whole(shape, dtype, -99, 99) })
      end
    end
    for dtype, tolerance in pairs(ROUNDING) do
      assert_same(function(x)
        return x:mean({ 1, 3 }), x:mean(2), x:transpose(1, 3):mean({ 2, 3 }), x:narrow(3, 2, 30):mean()
      end, { normal({ 6, 7, 50 }, dtype) }, tolerance)
    end
  end)

  it("let the first NaN win an extreme that several blocks share", function()
    local x = normal({ 40000 })
    x[31000], x[777] = 0 / 0, 0 / 0
    assert_same(function(input)
      return input:argmax(), input:argmin(), input:amax(1), input:amin(1)
    end, { x })
  end)

  it("keep running sums across warps and segments", function()
    for _, shape in ipairs({ { 3, 20 }, { 2, 300 }, { 50, 40 }, { 2, 9000 } }) do
      for _, dtype in ipairs({ "int64", "float32" }) do
        assert_same(function(x)
          return x:cumsum(2), x:t():contiguous():cumsum(1)
        end, { whole(shape, dtype, -9, 9) })
      end
    end
  end)

  it("sort stably, with NaN last, within a tile and across merges", function()
    for _, shape in ipairs({ { 3, 1 }, { 70, 5 }, { 3, 100 }, { 2, 1025 }, { 1, 4500 } }) do
      local reals = whole(shape, "float32", -20, 20) * whole(shape, "float32", -1, 1) / whole(shape, "float32", 0, 5)
      for _, x in ipairs({ reals, whole(shape, "int64", -50, 50) }) do
        assert_same(function(input)
          local values, positions = input:sort(2)
          return values, positions, input:t():sort(1, true)
        end, { x })
      end
    end
  end)

  it("gather rows and single elements", function()
    for _, dtype in ipairs({ "uint8", "bfloat16", "float32", "int64" }) do
      for _, width in ipairs({ 5, 48 }) do
        assert_same(function(x, rows, elements)
          return x:index_select(1, rows), x:t():index_select(2, rows), x:gather(2, elements)
        end, {
          whole({ 9, width }, dtype, 0, 99),
          whole({ 70 }, "int64", 1, 9),
          whole({ 9, 3 }, "int64", 1, width),
        })
      end
    end
  end)

  it("scatter rows and elements whose indices repeat across chunks", function()
    for _, case in ipairs({ { 10, 4 }, { 17, 1 }, { 100, 60 }, { 100, 3 }, { 2500, 7 } }) do
      local count, limit = case[1], case[2]
      for _, dtype in ipairs({ "float32", "int64" }) do
        assert_same(function(target, source, rows, elements)
          local spread = rows:expand(count, 6)
          return operators._scatter(target, 1, spread, source, true),
            operators._scatter(target, 1, spread, source, false),
            operators._scatter(target, 1, elements, source, true)
        end, {
          whole({ limit, 6 }, dtype),
          whole({ count, 6 }, dtype, -9, 9),
          whole({ count, 1 }, "int64", 1, limit),
          whole({ count, 6 }, "int64", 1, limit),
        })
      end
    end
  end)

  it("gather zeros for a bad index, and scatter nothing", function()
    local x, positions = ddp.tensor({ 5, 6 }):cuda(), ddp.tensor({ 0, 2, 3, -1 }, { dtype = "int64" }):cuda()
    assert_close(operators._gather(x, 1, positions), { 0, 6, 0, 0 })
    for _, repeats in ipairs({ 1, 10 }) do
      local many = positions:expand(repeats, 4):reshape(-1)
      assert_close(operators._scatter(x, 1, many, ddp.ones({ 4 * repeats }):to(x), true), { 5, 6 + repeats })
    end
  end)

  it("make the CPU's ranges and random numbers", function()
    local function draws(device)
      ddp.manual_seed(9)
      local results = { ddp.randint(-5, 2 ^ 40, { 301 }, { device = device }), ddp.randperm(70, { device = device }) }
      for _, dtype in ipairs({ "bfloat16", "float32", "float64" }) do
        local options = { dtype = dtype, device = device }
        results[#results + 1] = { ddp.rand({ 1027 }, options), ddp.arange(3, 300, 0.7, options) }
        results[#results + 1] = ddp.empty({ 1027 }, options):uniform_(-0.3, 0.4)
      end
      return results,
        { ddp.randn({ 1027 }, { device = device }), ddp.randn({ 9 }, { device = device, dtype = "float64" }) }
    end
    local exact, rounded = draws("cuda")
    local expected_exact, expected_rounded = draws("cpu")
    assert_close(exact, expected_exact, 0)
    assert_close(rounded, expected_rounded)
  end)

  it("step more tensors than one launch holds, of odd sizes and at different steps", function()
    local rules = {
      { "SGD", { lr = 0.1, momentum = 0.9, nesterov = true, weight_decay = 0.01 } },
      { "Adam", { lr = 0.1, amsgrad = true } },
      { "RMSprop", { lr = 0.1, momentum = 0.5, centered = true } },
    }
    for position, rule in ipairs(rules) do
      local dtype, starts = ({ "bfloat16", "float32", "float64" })[position], {}
      for index = 1, 80 do
        starts[index] = normal({ index == 3 and 2051 or index }, dtype)
      end
      assert_same(function(...)
        local parameters = { ... }
        for index, start in ipairs(parameters) do
          parameters[index] = ddp.nn.Parameter(start:clone())
        end
        local optimizer = ddp.optim[rule[1]](parameters, rule[2])
        for step = 1, 2 do
          for index, parameter in ipairs(parameters) do
            parameter.grad = (step == 2 or index ~= 78) and parameter:detach() * 0.5 or nil
          end
          optimizer:step()
        end
        return unpack(parameters)
      end, starts, ROUNDING[dtype])
    end
  end)
end)
