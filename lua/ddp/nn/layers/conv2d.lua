local Convolution = require("ddp.nn.layers.convolution")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local padded_input = require("ddp.nn.layers.padded_input")

--- Conv2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true,
--- padding_mode = "zeros", device, dtype): slides learned filters over images.
---@class ddp.nn.Conv2d: ddp.nn.Convolution
local Conv2d = Convolution:extend("Conv2d")

Conv2d.spatial_dims = 2

---@param ... any
function Conv2d:init(...)
  Convolution.init(self, keywords(self.class_name, Convolution.ARGUMENTS, ...))
end

---@param x ddp.Tensor shape (N, in_channels, H, W)
---@return ddp.Tensor
function Conv2d:forward(x)
  local input, padding = padded_input(self, x)
  return operators.conv2d(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)
end

return Conv2d
