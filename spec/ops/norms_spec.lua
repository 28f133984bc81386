local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local F, random = ddp.nn.functional, layers.random

local function standardized(rows)
  return (rows - rows:mean(-1, true)) / (rows:var(-1, false, true) + 1e-5):sqrt()
end

local NORMS = {
  layer_norm = {
    fused = function(x, weight, bias)
      return F.layer_norm(x, weight.shape, weight, bias)
    end,
    plain = function(x, weight, bias)
      return standardized(x) * weight + bias
    end,
    shapes = { { 3, 4 }, { 37, 33 }, { 2, 1100 }, { 1030, 3 } },
  },
  rms_norm = {
    fused = function(x, weight, bias)
      return F.rms_norm(x, weight.shape, weight, 0.1) + bias
    end,
    plain = function(x, weight, bias)
      return x / ((x * x):mean(-1, true) + 0.1):sqrt() * weight + bias
    end,
    shapes = { { 3, 4 }, { 19, 70 } },
  },
  group_norm = {
    fused = function(x, weight, bias)
      return F.group_norm(x, 2, weight, bias)
    end,
    plain = function(x, weight, bias)
      return standardized(x:reshape(x:size(1), 2, -1)):reshape(x.shape) * weight:unsqueeze(2) + bias:unsqueeze(2)
    end,
    shapes = { { 2, 4, 2 }, { 5, 6, 1 }, { 3, 6, 35 }, { 3, 2, 4100 } },
  },
}

local function inputs_of(shape)
  ddp.manual_seed(1)
  return { random(unpack(shape)) * 2 + 3, random(shape[2]), random(shape[2]) }
end

for name, norm in pairs(NORMS) do
  describe(name, function()
    for _, shape in ipairs(norm.shapes) do
      it("follows its definition on {" .. table.concat(shape, ", ") .. "}", function()
        local inputs = inputs_of(shape)
        tensors.assert_close(
          layers.result_and_gradients(norm.fused, inputs),
          layers.result_and_gradients(norm.plain, inputs),
          1e-9
        )
        layers.assert_follows_float64(norm.fused, inputs, "float32", 1e-4)
      end)
    end

    it("has two derivatives, in any layout, and takes 16 bits", function()
      local inputs = inputs_of(norm.shapes[1])
      layers.assert_differentiable(norm.fused, inputs)
      layers.assert_any_layout(norm.fused, inputs)
      layers.assert_follows_float64(norm.fused, inputs, "float16", 1e-2)
    end)

    if tensors.device == "cpu" then
      it("gives the same bits with any number of threads", function()
        layers.assert_any_thread_count(norm.fused, inputs_of({ 70, 40, 40 }), "float32", 0)
      end)
    end

    it("gives the parameters zero gradients on an empty batch", function()
      tensors.assert_close(
        layers.result_and_gradients(norm.fused, inputs_of({ 0, 2, 2 })),
        { {}, {}, { 0, 0 }, { 0, 0 } }
      )
    end)
  end)
end

describe("group_norm on images with their channels last", function()
  local function on_pixels(x, weight, bias)
    return F.group_norm(layers.channels_last(x), 2, weight, bias)
  end

  for _, shape in ipairs({ { 2, 4, 2, 1 }, { 3, 2, 5, 7 }, { 5, 42, 6, 6 }, { 1, 6, 130, 90 }, { 9, 32, 20, 20 } }) do
    it("gives what it does on others, for {" .. table.concat(shape, ", ") .. "}", function()
      local inputs = inputs_of(shape)
      for dtype, tolerance in pairs({ float64 = 1e-9, float32 = 1e-4, bfloat16 = 1e-2 }) do
        local expected = layers.result_and_gradients(NORMS.group_norm.fused, inputs, dtype)
        for i, found in ipairs(layers.result_and_gradients(on_pixels, inputs, dtype)) do
          tensors.assert_close_to_largest(found, expected[i], tolerance)
        end
      end
      layers.assert_any_thread_count(on_pixels, inputs, "float32", 0)
    end)
  end

  it("needs no parameters, keeps the variance under a large mean, and has two derivatives", function()
    local x = layers.channels_last(layers.tensor({ { { { 1e6 - 1, 1e6 - 1 } }, { { 1e6 + 1, 1e6 + 1 } } } }, "float32"))
    tensors.assert_close(F.group_norm(x, 1), { { { { -1, -1 } }, { { 1, 1 } } } }, 1e-4)
    layers.assert_differentiable(on_pixels, inputs_of({ 2, 4, 2, 2 }))
  end)
end)

describe("the row norms", function()
  it("keep the variance under a large mean", function()
    local x = layers.tensor({ { 1e6 - 1, 1e6 + 1 }, { 3e7, 3e7 } }, "float32")
    tensors.assert_close(F.layer_norm(x, 2), { { -1, 1 }, { 0, 0 } }, 1e-4)
  end)

  it("take a weight, a bias, both or neither", function()
    local x, weight, bias = unpack(inputs_of({ 5, 37 }))
    for _, given in ipairs({ {}, { weight = weight }, { bias = bias }, { weight = weight, bias = bias } }) do
      local expected = standardized(x) * (given.weight or 1) + (given.bias or 0)
      tensors.assert_close(F.layer_norm(x, 37, given.weight, given.bias), expected, 1e-9)
    end
  end)

  it("name what does not fit", function()
    tensors.assert_raises(function()
      F.layer_norm(random(2, 3), 4)
    end, "{2, 3} must end in normalized_shape {4}")
    tensors.assert_raises(function()
      F.rms_norm(random(2, 3), 3, random(2))
    end, "weight", "{2}")
    tensors.assert_raises(function()
      F.group_norm(random(2, 3), 2)
    end, "num_groups must divide the 3 channels")
  end)
end)
