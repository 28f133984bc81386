local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises, random = tensors.assert_close, tensors.assert_raises, layers.random

before_each(function()
  ddp.manual_seed(1)
end)

local function training(x, weight, bias)
  return F.batch_norm(x, nil, nil, weight, bias, true)
end

--- Each channel's values as a row.
local function by_channel(x)
  return x:transpose(1, 2):reshape(x:size(2), -1):tolist()
end

local function plain_training(x, weight, bias)
  local rows = by_channel(x)
  for c, row in ipairs(rows) do
    local mean, variance, gain, offset = 0, 0, weight[c]:item(), bias[c]:item()
    for _, value in ipairs(row) do
      mean = mean + value / #row
    end
    for _, value in ipairs(row) do
      variance = variance + (value - mean) ^ 2 / #row
    end
    for i, value in ipairs(row) do
      row[i] = (value - mean) / math.sqrt(variance + 1e-5) * gain + offset
    end
  end
  return rows
end

describe("batch_norm", function()
  for _, shape in ipairs({ { 70, 35 }, { 2, 3, 600 }, { 3, 18, 5, 4 }, { 2, 1, 3, 2, 2 } }) do
    it("normalises {" .. table.concat(shape, ", ") .. "} in any layout and dtype", function()
      local inputs = { random(unpack(shape)) * 2 + 3, random(shape[2]), random(shape[2]) }
      assert_close(by_channel(training(unpack(inputs))), plain_training(unpack(inputs)), 1e-11)
      layers.assert_any_layout(training, inputs)
      layers.assert_follows_float64(training, inputs, "float32", 1e-5)
      inputs[1] = layers.channels_last(inputs[1])
      layers.assert_follows_float64(training, inputs, "float32", 1e-5)
      layers.assert_follows_float64(training, inputs, "bfloat16", 3e-2)
    end)
  end

  it("takes a large bfloat16 batch as it would the same values in float32, in either layout", function()
    local x = (random(9, 16, 30, 30) + ddp.arange(9, { device = tensors.device }):view(9, 1, 1, 1)):to("bfloat16")
    local grad, weight, bias = random(9, 16, 30, 30):to("bfloat16"), random(16):float(), random(16):float()
    local function results(input)
      local leaves =
        { input:detach():requires_grad_(), weight:detach():requires_grad_(), bias:detach():requires_grad_() }
      local output = training(unpack(leaves))
      return { output, ddp.autograd.grad((output * grad:to(output.dtype)):sum(), leaves) }
    end
    local expected = results(x:float())
    for _, input in ipairs({ x, layers.channels_last(x) }) do
      for i, found in ipairs(results(input)) do
        tensors.assert_close_to_largest(found, expected[i], i <= 2 and 1e-2 or 1e-4)
      end
    end
  end)

  it("has first and second derivatives, in training and in evaluation", function()
    local inputs, mean, variance = { random(3, 2, 2), random(2), random(2) }, random(2), random(2):exp()
    layers.assert_differentiable(training, inputs)
    layers.assert_differentiable(training, { random(4, 3) })
    layers.assert_differentiable(function(x, weight, bias)
      return F.batch_norm(x, mean, variance, weight, bias)
    end, inputs)
  end)

  it("gives the same on any number of threads", function()
    local x = random(6, 20, 30, 30)
    layers.assert_any_thread_count(training, { x, random(20), random(20) }, "float32", 0)
    layers.assert_any_thread_count(training, { x:permute(1, 3, 4, 2):reshape(-1, 20), random(20) }, "float32", 0)
  end)

  it("keeps its precision when the mean is far larger than the spread", function()
    for _, x in ipairs({ random(2000, 2), random(2, 2, 1000) }) do
      x = (x + 1e5):float()
      local mean, variance = layers.tensor({ 0, 0 }, "float32"), layers.tensor({ 0, 0 }, "float32")
      F.batch_norm(x, mean, variance, { training = true, momentum = 1 })
      assert_close(variance, layers.tensor(by_channel(x)):var(2), 1e-5)
    end
  end)

  it("moves the running statistics once, and evaluates with them", function()
    local mean, variance = layers.tensor({ 0 }), layers.tensor({ 1 })
    local x = layers.tensor({ { 1 }, { 3 } }):requires_grad_()
    local y = F.batch_norm(x, mean, variance, { training = true })
    ddp.autograd.grad(y:sum(), x, { create_graph = true })
    assert_close({ y, mean, variance }, { { { -0.999995 }, { 0.999995 } }, { 0.2 }, { 1.1 } }, 1e-9)
    assert_close(F.batch_norm(x, mean, variance, { eps = 2.9 }), { { 0.4 }, { 1.4 } }, 1e-12)
    assert_close({ mean, variance }, { { 0.2 }, { 1.1 } }, 1e-12)
  end)

  it("keeps a graph valid when the running statistics move on", function()
    local x, mean, variance = random(3, 1):requires_grad_(), layers.tensor({ 0 }), layers.tensor({ 4 })
    local y = F.batch_norm(x, mean, variance, { eps = 0 })
    F.batch_norm(x, mean, variance, { training = true })
    y:sum():backward()
    assert_close(x.grad, { { 0.5 }, { 0.5 }, { 0.5 } }, 1e-12)
  end)

  it("keeps the statistics for a single value, which gives the bias, and for an empty batch", function()
    local mean, variance, weight, bias = layers.tensor({ 1, 2 }), layers.tensor({ 3, 4 }), random(2), random(2)
    local function normalize(x, gain, offset)
      return F.batch_norm(x, mean, variance, gain, offset, true)
    end
    assert_close(normalize(random(1, 2), weight, bias)[1], bias, 0)
    local found = layers.result_and_gradients(normalize, { random(0, 2, 3), weight, bias })
    assert_close(found, { ddp.zeros(0, 2, 3), ddp.zeros(0, 2, 3), { 0, 0 }, { 0, 0 } }, 0)
    assert_close({ mean, variance }, { { 1, 2 }, { 3, 4 } }, 0)
  end)

  it("names what is wrong", function()
    local function refuses(x, options, ...)
      assert_raises(function()
        F.batch_norm(x, options)
      end, "batch_norm", ...)
    end
    refuses(random(3), { training = true }, "(N, C, ...)", "{3}")
    refuses(random(2, 3), { training = true, weight = random(4) }, "3 channels", "weight has shape {4}")
    refuses(random(2, 3), { training = true, bias = random(3):float() }, "bias", "float32")
    refuses(random(2, 3), { training = false }, "needs running_mean and running_var")
    refuses(random(2, 3), { running_mean = random(3) }, "both")
    refuses(random(2, 3), { training = true, eps = -1 }, "eps")
  end)
end)
