--- Convolutions that between them reach every branch of the CPU's float32 methods.
local ddp = require("ddp")
local layers = require("spec.support.layers")

-- The name, the input's shape, the number of filters, the window, and the options.
local CASES = {
  { "few channels: one channel", { 3, 1, 20, 17 }, 32, { 3, 3 }, { padding = 1 } },
  { "few channels: a wide window", { 2, 3, 15, 18 }, 112, { 7, 7 }, { stride = 2, padding = 3 } },
  {
    "few channels: gaps",
    { 2, 4, 9, 8 },
    16,
    { 2, 3 },
    { stride = { 3, 1 }, dilation = { 1, 2 }, padding = { 2, 0 } },
  },
  { "Winograd: ragged tiles in several blocks", { 7, 32, 11, 14 }, 48, { 3, 3 }, { padding = 1 } },
  { "Winograd: ragged panels", { 3, 80, 7, 8 }, 112, { 3, 3 }, { padding = 1 } },
  { "Winograd: panels in several blocks", { 5, 80, 15, 14 }, 32, { 3, 3 }, { padding = 1 } },
  { "Winograd: one tile", { 1, 144, 4, 4 }, 64, { 3, 3 }, { padding = 1 } },
  { "Winograd: no padding, or much", { 2, 48, 10, 12 }, 32, { 3, 3 }, { padding = { 0, 3 } } },
  { "direct: mostly padding", { 5, 80, 2, 2 }, 112, { 3, 3 }, { padding = 1 } },
  { "direct: some taps never inside", { 3, 128, 1, 1 }, 64, { 3, 3 }, { padding = 1 } },
  { "direct: a stride, in several blocks", { 3, 64, 23, 15 }, 64, { 3, 3 }, { stride = 2, padding = 1 } },
  { "direct: one tap", { 9, 272, 5, 7 }, 96, { 1, 1 }, { stride = 1 } },
  { "direct: one tap, which skips pixels", { 2, 64, 6, 5 }, 80, { 1, 1 }, { stride = 2, padding = 2 } },
  { "direct: three taps", { 3, 64, 1, 200 }, 64, { 1, 3 }, { dilation = 2, padding = { 0, 2 } } },
  { "direct: an even window", { 2, 96, 8, 6 }, 64, { 4, 4 }, { stride = 2, padding = 1 } },
  { "direct: a wide window", { 2, 64, 7, 7 }, 64, { 7, 6 }, { padding = { 0, 1 } } },
  { "small groups: many taps, in several tiles", { 2, 24, 11, 70 }, 24, { 5, 5 }, { padding = 2, groups = 24 } },
  { "small groups: four channels", { 2, 36, 9, 8 }, 36, { 3, 3 }, { padding = 1, stride = 2, groups = 9 } },
  { "small groups: uneven sides", { 2, 21, 6, 9 }, 14, { 2, 3 }, { padding = { 3, 0 }, dilation = 2, groups = 7 } },
  { "small groups: few channels", { 3, 3, 1, 500 }, 6, { 1, 4 }, { stride = 2, padding = { 0, 5 }, groups = 3 } },
}

local convolutions = {}
for position, case in ipairs(CASES) do
  local name, shape, filters, window, options = unpack(case)
  convolutions[position] = {
    name = name,
    convolve = function(x, weight, bias)
      return ddp.nn.functional.conv2d(x, weight, bias, options)
    end,
    -- Every other case has a bias.
    inputs = function()
      ddp.manual_seed(position)
      local bias = position % 2 == 1 and layers.random(filters) or nil
      return {
        layers.random(unpack(shape)),
        layers.random(filters, shape[2] / (options.groups or 1), unpack(window)),
        bias,
      }
    end,
  }
end

return convolutions
