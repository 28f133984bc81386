--- Layers that move the elements of images about.
local function_layer = require("ddp.nn.layers.function_layer")

local define, reader = function_layer.define, function_layer.reader

local count = reader("integer", 1)
local WINDOW_READERS = {
  output_size = reader("integers", 2, 1),
  kernel_size = reader("integers", 2, 1),
  dilation = reader("integers", 2, 1, 1),
  padding = reader("integers", 2, 0, 0),
  stride = reader("integers", 2, 1, 1),
}

local classes = {}

--- Unfold(kernel_size, dilation = 1, padding = 0, stride = 1): the patches of images, as the columns of (N, C * KH *
--- KW, L).
---@class ddp.nn.Unfold: ddp.nn.FunctionLayer
classes.Unfold = define(
  "Unfold",
  { call = "unfold", settings = { "kernel_size", "dilation", "padding", "stride" }, readers = WINDOW_READERS }
)

--- Fold(output_size, kernel_size, dilation = 1, padding = 0, stride = 1): adds up such columns into images.
---@class ddp.nn.Fold: ddp.nn.FunctionLayer
classes.Fold = define("Fold", {
  call = "fold",
  settings = { "output_size", "kernel_size", "dilation", "padding", "stride" },
  readers = WINDOW_READERS,
})

--- PixelShuffle(upscale_factor): rearranges (N, C * r * r, H, W) into (N, C, H * r, W * r).
---@class ddp.nn.PixelShuffle: ddp.nn.FunctionLayer
classes.PixelShuffle = define(
  "PixelShuffle",
  { call = "pixel_shuffle", settings = { "upscale_factor" }, readers = { upscale_factor = count } }
)

--- PixelUnshuffle(downscale_factor): rearranges (N, C, H * r, W * r) into (N, C * r * r, H, W).
---@class ddp.nn.PixelUnshuffle: ddp.nn.FunctionLayer
classes.PixelUnshuffle = define(
  "PixelUnshuffle",
  { call = "pixel_unshuffle", settings = { "downscale_factor" }, readers = { downscale_factor = count } }
)

--- ChannelShuffle(groups): interleaves the channels of this many groups.
---@class ddp.nn.ChannelShuffle: ddp.nn.FunctionLayer
classes.ChannelShuffle =
  define("ChannelShuffle", { call = "channel_shuffle", settings = { "groups" }, readers = { groups = count } })

return classes
