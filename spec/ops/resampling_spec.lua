local ddp = require("ddp")
local fixture = require("spec.ops.vocabulary_fixture")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")
local waves = require("spec.support.waves")

local nn, F = ddp.nn, ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("interpolate", function()
  for number, case in ipairs(fixture.resizings) do
    it(("matches PyTorch in case %d, %s"):format(number, case[2].mode or "nearest"), function()
      assert_close(waves.digests(nn.Upsample(case[2]), case[1]), case[3], 1e-9)
    end)
  end

  it("is differentiable twice, in any layout, and takes an empty batch", function()
    for _, mode in ipairs({ "nearest", "bilinear" }) do
      local function resized(x)
        return F.interpolate(x, { 4, 2 }, { mode = mode }) ^ 2
      end
      layers.assert_differentiable(resized, { layers.random(1, 1, 2, 3) })
      layers.assert_any_layout(resized, { layers.random(2, 2, 2, 3) })
      assert.are.same({ 0, 2, 4, 2 }, resized(layers.random(0, 2, 2, 3)).shape)
    end
  end)

  it("treats each channel of a wide image as it would alone, in any layout and on threads", function()
    local image = layers.random(2, 150, 5, 9)
    for _, mode in ipairs({ "nearest", "bilinear", "bicubic" }) do
      local function resized(x)
        return F.interpolate(x, { 11, 8 }, { mode = mode })
      end
      local function in_two_parts(x)
        return ddp.cat({ resized(x:narrow(2, 1, 1)), resized(x:narrow(2, 2, 149)) }, 2)
      end
      local inputs = { layers.channels_last(image) }
      assert_close(layers.result_and_gradients(resized, inputs), layers.result_and_gradients(in_two_parts, { image }))
      layers.assert_follows_float64(resized, inputs, "bfloat16", 1e-2)
      layers.assert_any_thread_count(resized, inputs, "float32", 0)
    end
  end)

  it("repeats the nearest value exactly, whatever it is", function()
    local x = layers.tensor({ { { math.huge, 0 / 0, 0.1 } } }, "float32")
    local positions = layers.tensor({ 1, 1, 1, 2, 2, 2, 3, 3, 3 }, "int64")
    assert_close(F.interpolate(x, 9), x:index_select(3, positions), 0)
    assert_close(F.interpolate(layers.tensor({ { { 7, 9 } } }, "uint8"), 4), { { { 7, 7, 9, 9 } } }, 0)
  end)

  it("spreads nothing along a dimension that keeps its size", function()
    local x = layers.tensor({ { { { 1, math.huge, 2, 0 / 0 }, { 3, math.huge, 6, 0 / 0 } } } })
    assert_close(F.interpolate(x, { 1, 4 }, { mode = "bilinear" }), { { { { 2, math.huge, 4, 0 / 0 } } } }, 0)
  end)

  it("keeps a signal's level past the whole numbers that float32 holds", function()
    local signal = layers.tensor({ { { 3 } } }, "float32"):expand(1, 1, 2 ^ 24 + 2 ^ 22)
    local resized = F.interpolate(signal, 41, { mode = "linear" })
    assert_close(resized, signal:narrow(3, 1, 41), 1e-6)
  end)

  it("says what is wrong", function()
    for text, options in pairs({
      ["either size or scale_factor"] = { size = 2, scale_factor = 2 },
      ["of 3 dimensions"] = { size = 2, mode = "linear" },
      ["align_corners"] = { size = 2, align_corners = true },
      ["leaves nothing"] = { scale_factor = 0.1 },
    }) do
      assert_raises(function()
        F.interpolate(ddp.ones(1, 1, 2, 2), options)
      end, "interpolate:", text)
    end
  end)
end)

describe("layers on images", function()
  for _, case in ipairs(fixture.paddings) do
    it("pad as in PyTorch: " .. case[1].padding_mode, function()
      local layer = nn.Conv2d(2, 3, { 2, 3 }, case[1]):to("float64")
      layer.weight, layer.bias = nn.Parameter(waves.wave({ 3, 2, 2, 3 }, 2)), nil
      assert_close(waves.digests(layer, { 2, 2, 4, 5 }), { case[2][1], case[2][2] }, 1e-9)
    end)
  end

  it("average windows", function()
    local x = layers.tensor({ { { { 1, 2 }, { 3, 6 } } } })
    assert_close(nn.AvgPool2d(2)(x), { { { { 3 } } } })
    assert_close(nn.AvgPool2d(2, 2, 1, { count_include_pad = false })(x), x)
    assert_close(nn.AvgPool2d(2, { divisor_override = 3 })(x), { { { { 4 } } } })
    assert_close(nn.AdaptiveAvgPool2d({ 1, 2 })(x), { { { { 2, 4 } } } })
  end)
end)

describe("images with their channels last", function()
  it("are resized and padded as row-major ones are, and can still be viewed", function()
    for _, change in ipairs({
      { F.interpolate, { size = { 7, 3 } } },
      { F.interpolate, { scale_factor = 1.5, mode = "bilinear" } },
      { F.pad, { pad = { 1, 2, 2, 0 }, mode = "reflect" } },
    }) do
      local function changed(x)
        return change[1](x, change[2]):view(2, -1)
      end
      local function of_channels_last(x)
        return changed(F.avg_pool2d(x, 1))
      end
      local inputs = { layers.random(2, 17, 4, 5) }
      tensors.assert_close(
        layers.result_and_gradients(of_channels_last, inputs),
        layers.result_and_gradients(changed, inputs),
        1e-10
      )
    end
  end)
end)

describe("grid_sample", function()
  it("gives an image back through the identity, over several blocks of points", function()
    local images = layers.random(2, 3, 17, 19)
    local identity = ddp.eye(2, 3, { dtype = "float64" }):expand(2, 2, 3)
    for _, aligns in ipairs({ false, true }) do
      local grid = F.affine_grid(identity, images.shape, aligns)
      tensors.assert_close(F.grid_sample(images, grid, { align_corners = aligns }), images, 1e-10)
    end
  end)

  it("reads nothing for points that are far outside", function()
    local grid = ddp.tensor({ { { { 1e30, 0 }, { 0, -3 }, { -1e10, 1e10 } } } })
    for _, mode in ipairs({ "bilinear", "nearest" }) do
      tensors.assert_close(F.grid_sample(ddp.full({ 1, 1, 2, 2 }, math.huge), grid, mode):flatten(), { 0, 0, 0 })
    end
  end)
end)
