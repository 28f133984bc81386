local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises, random = tensors.assert_close, tensors.assert_raises, layers.random

before_each(function()
  ddp.manual_seed(1)
end)

local function plain_conv2d(input, weight, bias, options)
  local x, w, b, shape = input:tolist(), weight:tolist(), bias:tolist(), { input:size(1), weight:size(1) }
  local stride, padding = options.stride or { 1, 1 }, options.padding or { 0, 0 }
  local dilation, filters = options.dilation or { 1, 1 }, #w / (options.groups or 1)
  for axis = 1, 2 do
    local extent = (weight:size(2 + axis) - 1) * dilation[axis] + 1
    shape[2 + axis] = math.floor((input:size(2 + axis) + 2 * padding[axis] - extent) / stride[axis]) + 1
  end
  return layers.build(shape, function(n, o, row, column)
    local sum = b[o]
    for c, filter in ipairs(w[o]) do
      local image = x[n][math.floor((o - 1) / filters) * #w[o] + c]
      for i, taps in ipairs(filter) do
        local line = image[(row - 1) * stride[1] - padding[1] + (i - 1) * dilation[1] + 1] or {}
        for j, tap in ipairs(taps) do
          sum = sum + tap * (line[(column - 1) * stride[2] - padding[2] + (j - 1) * dilation[2] + 1] or 0)
        end
      end
    end
    return sum
  end)
end

local function with_options(fn, options)
  return function(x, weight, bias)
    return fn(x, weight, bias, options)
  end
end

describe("conv2d", function()
  local cases = {
    { "no options", { 2, 2, 4, 3 }, { 3, 2, 2, 3 }, { groups = 1 } },
    { "one input channel", { 2, 1, 4, 4 }, { 3, 1, 3, 3 }, { padding = { 1, 1 } } },
    { "strides that leave a remainder", { 1, 2, 6, 5 }, { 2, 2, 3, 2 }, { stride = { 2, 3 }, padding = { 1, 0 } } },
    { "dilation", { 1, 2, 5, 6 }, { 2, 2, 2, 3 }, { dilation = { 3, 2 }, padding = { 1, 2 } } },
    { "groups", { 2, 4, 3, 3 }, { 6, 2, 2, 2 }, { groups = 2 } },
    { "one group for each channel", { 1, 3, 4, 4 }, { 3, 1, 3, 3 }, { groups = 3, padding = { 1, 1 } } },
    { "many filters on few channels", { 1, 2, 4, 9 }, { 16, 2, 2, 2 }, { stride = { 1, 2 }, dilation = { 2, 1 } } },
    { "more padding than kernel", { 1, 2, 2, 2 }, { 2, 2, 1, 1 }, { padding = { 2, 1 } } },
  }
  for _, case in ipairs(cases) do
    it("has the right values and derivatives with " .. case[1], function()
      local inputs = { random(unpack(case[2])), random(unpack(case[3])), random(case[3][1]) }
      local convolve = with_options(F.conv2d, case[4])
      assert_close(convolve(unpack(inputs)), plain_conv2d(inputs[1], inputs[2], inputs[3], case[4]), 1e-12)
      layers.assert_differentiable(convolve, inputs)
      layers.assert_any_layout(convolve, inputs)
      layers.assert_follows_float64(convolve, inputs, "float32", 1e-5)
      layers.assert_follows_float64(convolve, inputs, "bfloat16", 2e-2)
    end)
  end

  for _, channels in ipairs({ { 1, 32 }, { 3, 20 }, { 32, 16 }, { 19, 35 } }) do
    it(("takes many pixels from %d channels to %d"):format(unpack(channels)), function()
      local inputs = { random(3, channels[1], 13, 11), random(channels[2], channels[1], 3, 3), random(channels[2]) }
      local options = { padding = { 1, 1 } }
      local convolve = with_options(F.conv2d, options)
      assert_close(convolve(unpack(inputs)), plain_conv2d(inputs[1], inputs[2], inputs[3], options), 1e-11)
      layers.assert_follows_float64(convolve, inputs, "float32", 1e-5)
      layers.assert_any_thread_count(convolve, inputs, "float32", 1e-5)
      layers.assert_any_thread_count(convolve, inputs, "float64", 1e-12)
    end)
  end

  it("stays right over more shapes than it keeps plans for", function()
    local weight = random(2, 2, 1, 1)
    for step = 0, 279 do
      local x = random(1 + step % 270, 2, 1, 2)
      tensors.assert_close_to_largest(F.conv2d(x:float(), weight:float()), F.conv2d(x, weight), 1e-5)
    end
  end)

  it('pads the end more for "same" with an even kernel', function()
    local x, weight = layers.tensor({ { { 1, 2, 3 } } }), layers.tensor({ { { { 1, 10 } } } })
    assert_close(F.conv2d(x, weight, { padding = "same" }), { { { 21, 32, 3 } } }, 0)
    assert_close(F.conv2d(x, weight, { padding = "valid" }), { { { 21, 32 } } }, 0)
  end)

  it("differentiates the bias alone", function()
    local x, weight = random(2, 2, 3, 3), random(2, 2, 2, 2)
    layers.assert_differentiable(function(bias)
      return F.conv2d(x, weight, bias):tanh()
    end, { random(2) })
  end)

  it("gives an empty batch gradients of zero", function()
    local found = layers.result_and_gradients(F.conv2d, { random(0, 2, 4, 4), random(3, 2, 3, 3), random(3) })
    assert_close(found, { ddp.zeros(0, 3, 2, 2), ddp.zeros(0, 2, 4, 4), ddp.zeros(3, 2, 3, 3), ddp.zeros(3) }, 0)
  end)

  it("names what is wrong", function()
    local function refuses(x, options, ...)
      assert_raises(function()
        F.conv2d(x, random(4, 2, 3, 3), options)
      end, "conv2d", ...)
    end
    local x = random(1, 2, 5, 5)
    refuses(random(1, 3, 5, 5), nil, "has 3 channels", "takes 2")
    refuses(random(5, 5), nil, "(N, C, H, W)", "{5, 5}")
    refuses(random(1, 2, 5, 2), nil, "spans 3", "only 2")
    refuses(x:float(), nil, "weight", "float32", "float64")
    refuses(x, { bias = random(3) }, "bias", "{4}", "{3}")
    refuses(x, { groups = 3 }, "groups is 3")
    refuses(x, { stride = 0 }, "stride must be at least 1, not 0")
    refuses(x, { padding = -1 }, "padding must be at least 0, not -1")
    refuses(x, { padding = 0.5 }, "padding", "0.5")
    refuses(x, { padding = "full" }, '"same"', '"full"')
    refuses(x, { padding = "same", stride = 2 }, "stride of 1")
    refuses(x, { dilation = { 1, 1, 1 } }, "dilation", "{1, 1, 1}")
  end)
end)

describe("conv1d", function()
  it("is conv2d on one row", function()
    local x, weight, bias = random(2, 4, 7), random(2, 2, 3), random(2)
    local convolve = with_options(F.conv1d, { stride = 2, padding = 1, dilation = 2, groups = 2 })
    local as_rows = { stride = { 1, 2 }, padding = { 0, 1 }, dilation = { 1, 2 }, groups = 2 }
    local expected = layers.tensor(plain_conv2d(x:unsqueeze(3), weight:unsqueeze(3), bias, as_rows)):squeeze(3)
    assert_close(convolve(x, weight, bias), expected, 1e-12)
    assert_close(convolve(x[2], weight, bias), expected[2], 1e-12)
    layers.assert_differentiable(convolve, { x, weight, bias })
  end)
end)

describe("conv_transpose2d", function()
  it("stamps the filter at each input pixel", function()
    local x, weight = layers.tensor({ { { 1, 2 } } }), layers.tensor({ { { { 1, 10, 100 } } } })
    assert_close(F.conv_transpose2d(x, weight, { stride = { 1, 2 } }), { { { 1, 10, 102, 20, 200 } } }, 0)
    local options = { stride = { 1, 2 }, padding = { 0, 1 }, output_padding = { 0, 1 }, bias = layers.tensor({ 0.5 }) }
    assert_close(F.conv_transpose2d(x, weight, options), { { { 10.5, 102.5, 20.5, 200.5 } } }, 0)
    options = { dilation = { 1, 2 }, output_padding = { 0, 1 } }
    assert_close(F.conv_transpose2d(x, weight, options), { { { 1, 2, 10, 20, 100, 200, 0 } } }, 0)
  end)

  it("has first and second derivatives", function()
    local options = { stride = { 2, 1 }, padding = 1, output_padding = 1, dilation = { 1, 2 }, groups = 2 }
    local inputs = { random(2, 4, 2, 3), random(4, 1, 3, 2), random(2) }
    layers.assert_differentiable(with_options(F.conv_transpose2d, options), inputs)
    layers.assert_follows_float64(with_options(F.conv_transpose2d, options), inputs, "float32", 1e-5)
  end)

  it("refuses paddings that make no sense", function()
    assert_raises(function()
      F.conv_transpose2d(random(1, 2, 2), random(1, 1, 2, 2), { output_padding = 1 })
    end, "output_padding {1, 1} must be less than stride")
    assert_raises(function()
      F.conv_transpose2d(random(1, 2, 2), random(1, 1, 2, 2), { padding = 2 })
    end, "leaves nothing")
  end)
end)
