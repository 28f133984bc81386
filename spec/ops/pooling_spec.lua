local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises, random = tensors.assert_close, tensors.assert_raises, layers.random

before_each(function()
  ddp.manual_seed(1)
end)

--- Calls `reduce` with the values and pixel numbers of each window, for square settings.
local function plain_pool(input, size, options, reduce)
  local x, step, dilation = input:tolist(), options.stride or options.kernel_size, options.dilation or 1
  return layers.build({ input:size(1), input:size(2), size[1], size[2] }, function(n, c, row, column)
    local values, pixels = {}, {}
    for i = 0, options.kernel_size - 1 do
      for j = 0, options.kernel_size - 1 do
        local h = (row - 1) * step - (options.padding or 0) + i * dilation + 1
        local w = (column - 1) * step - (options.padding or 0) + j * dilation + 1
        if x[n][c][h] and x[n][c][h][w] then
          table.insert(values, x[n][c][h][w])
          table.insert(pixels, (h - 1) * #x[n][c][h] + w)
        end
      end
    end
    return reduce(values, pixels)
  end)
end

local function maximum(values)
  return math.max(unpack(values))
end

local function pixel_of_maximum(values, pixels)
  local largest = maximum(values)
  for i, value in ipairs(values) do
    if value == largest then
      return pixels[i]
    end
  end
end

local function mean(values)
  local sum = 0
  for _, value in ipairs(values) do
    sum = sum + value
  end
  return sum / #values
end

local function assert_sound(pool, shape)
  layers.assert_differentiable(function(x)
    return pool(x):tanh()
  end, { random(1, 2, shape[3], shape[4]) })
  layers.assert_any_layout(pool, { random(unpack(shape)) })
  layers.assert_follows_float64(pool, { random(unpack(shape)) }, "float32", 1e-6)
  layers.assert_follows_float64(pool, { random(unpack(shape)) }, "bfloat16", 2e-2)
  assert.same({ 0, 2, 7, 6 }, layers.result_and_gradients(pool, { random(0, 2, 7, 6) })[2].shape)
end

describe("max_pool2d", function()
  local cases = {
    { "windows that leave a remainder", { 3, 3 }, { kernel_size = 2 } },
    { "overlapping windows", { 4, 3 }, { kernel_size = 3, stride = 2, padding = 1 } },
    { "gaps", { 2, 2 }, { kernel_size = 2, stride = 3 } },
    { "dilation", { 5, 4 }, { kernel_size = 3, stride = 1, padding = 1, dilation = 2 } },
    { "ceil_mode", { 4, 4 }, { kernel_size = 2, padding = 1, ceil_mode = true } },
  }
  for _, case in ipairs(cases) do
    it("has the right values and derivatives with " .. case[1], function()
      local x, options = random(2, 35, 7, 6), case[3]
      local function pool(images)
        return F.max_pool2d(images, options)
      end
      assert_close(pool(x), plain_pool(x, case[2], options, maximum), 0)
      assert_sound(pool, x.shape)
      options.return_indices = true
      assert_close(select(2, pool(x)), plain_pool(x, case[2], options, pixel_of_maximum), 0)
    end)
  end

  it("keeps its place in a window of more than 256 taps", function()
    local x = ddp.arange(400, { device = tensors.device }):reshape(1, 20, 20)
    local found = layers.result_and_gradients(function(image)
      return F.max_pool2d(image, 20)
    end, { x })
    assert_close(found, { { { { 400 } } }, x:eq(400):double() * layers.FIRST_WEIGHT }, 1e-12)
  end)

  it("prefers NaN, and then the first of equal values", function()
    local x = layers.tensor({ { { 1, 0 / 0, 5, 2, 2, 2, -math.huge, -math.huge, -math.huge } } })
    local values, pixels = F.max_pool2d(x, { 1, 3 }, { return_indices = true })
    assert_close(values, { { { 0 / 0, 2, -math.huge } } }, 0)
    assert_close(pixels, { { { 2, 4, 7 } } }, 0)
  end)

  it("gives the same on any number of threads", function()
    layers.assert_any_thread_count(function(x)
      return F.max_pool2d(x, 3, 2, 1)
    end, { random(5, 32, 28, 28) }, "float32", 0)
  end)

  it("names what is wrong", function()
    assert_raises(function()
      F.max_pool2d(random(1, 1, 4, 4), 2, { padding = 2 })
    end, "max_pool2d", "at most half of kernel_size {2, 2}")
    assert_raises(function()
      F.max_pool2d(random(1, 1, 1, 4), 2)
    end, "spans 2", "only 1")
    assert_raises(function()
      F.max_pool2d(random(4, 4), 2)
    end, "(N, C, H, W)", "{4, 4}")
  end)
end)

describe("avg_pool2d", function()
  it("averages each window", function()
    local x = random(2, 19, 7, 6)
    local options = { kernel_size = 3, stride = 2, padding = 1, ceil_mode = true, count_include_pad = false }
    assert_close(F.avg_pool2d(x, options), plain_pool(x, { 4, 4 }, options, mean), 1e-12)
    assert_sound(function(images)
      return F.avg_pool2d(images, options)
    end, x.shape)
  end)

  it("counts padding but not what hangs over it, unless given a divisor", function()
    local x = layers.tensor({ { { 3, 6, 9, 12 } } })
    assert_close(F.avg_pool2d(x, { 1, 3 }, { 1, 2 }, { 0, 1 }, true), { { { 3, 9, 6 } } }, 1e-12)
    assert_close(F.avg_pool2d(x, { 1, 2 }, { divisor_override = 3 }), { { { 3, 7 } } }, 1e-12)
    assert_raises(function()
      F.avg_pool2d(x, 1, { divisor_override = 0 })
    end, "divisor_override must not be 0")
  end)
end)

describe("adaptive_avg_pool2d", function()
  it("shares the input out among the results", function()
    local x = layers.tensor({ { { 1, 2, 3, 4, 8 } } })
    assert_close(F.adaptive_avg_pool2d(x, { 2, 3 }), { { { 1.5, 3, 6 }, { 1.5, 3, 6 } } }, 1e-12)
    assert_close(F.adaptive_avg_pool2d(x, 1), { { { 3.6 } } }, 1e-12)
    assert_sound(function(images)
      return F.adaptive_avg_pool2d(images, { 3, 4 })
    end, { 2, 19, 7, 6 })
  end)
end)
