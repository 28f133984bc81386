--- cuDNN's three passes of a convolution, and pooling.
local autograd = require("ddp.autograd")
local comparison = require("ddp.tools.doctor.self_test.comparison")
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal = inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  -- Tensor cores want channels in eights, and a large GPU chooses other engines for more of them.
  local channels, batch = 8 * math.ceil(multiprocessors / 16), 2 * math.ceil(multiprocessors / 16)
  for _, case in ipairs({
    { "3x3", "conv2d", { batch, channels, 10, 9 }, { channels, channels, 3, 3 }, { padding = 1 } },
    { "1x1 with a stride", "conv2d", { batch, channels, 8, 8 }, { 2 * channels, channels, 1, 1 }, { stride = 2 } },
    { "three channels", "conv2d", { batch, 3, 13, 11 }, { 5, 3, 5, 4 }, { stride = 2, padding = 2 } },
    { "depthwise", "conv2d", { batch, channels, 7, 7 }, { channels, 1, 3, 3 }, { groups = channels, padding = 1 } },
    { "groups and dilation", "conv1d", { batch, 6, 31 }, { 4, 3, 3 }, { groups = 2, dilation = 2 } },
    { "transposed", "conv_transpose2d", { batch, 8, 4, 5 }, { 8, 8, 3, 3 }, { stride = 2, output_padding = 1 } },
    { "a volume", "conv3d", { 2, 2, 4, 5, 5 }, { 3, 2, 2, 3, 3 }, { padding = 1 } },
  }) do
    local name, operator, image, weight, settings = unpack(case --[[@as table]])
    add(name, { normal(image), normal(weight, 0.2), normal({ weight[1] }) }, function(x, w, bias)
      return functional[operator](x, w, bias, settings)
    end, { precisions = comparison.ALL_PRECISIONS })
  end
  for _, image in ipairs({ { batch, channels, 9, 8 }, { 2, 3, 7, 9 } }) do
    add(("pooling %d channels"):format(image[2]), { normal(image) }, function(x)
      return functional.max_pool2d(x, 3, 2, 1),
        functional.avg_pool2d(x, 3, 2, 1, true, false),
        functional.adaptive_avg_pool2d(x, 1)
    end)
  end
  add("max pooling's second derivative", { normal({ 2, 4, 6, 6 }) }, function(x)
    local loss = functional.max_pool2d(x, 2):square():sum()
    return autograd.grad(loss, { x }, { create_graph = true })[1]
  end)
  add("resampling", { normal({ 2, 3, 5, 6 }), inputs.uniform({ 2, 4, 3, 2 }, -1, 1) }, function(x, grid)
    return functional.interpolate(x, { size = { 8, 9 }, mode = "bilinear" }), functional.grid_sample(x, grid)
  end, { precisions = "float32 float64" })
end
