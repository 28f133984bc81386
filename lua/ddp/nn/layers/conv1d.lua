local Convolution = require("ddp.nn.layers.convolution")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local padded_input = require("ddp.nn.layers.padded_input")

--- Conv1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true,
--- padding_mode = "zeros", device, dtype): slides learned filters along sequences.
---@class ddp.nn.Conv1d: ddp.nn.Convolution
local Conv1d = Convolution:extend("Conv1d")

Conv1d.spatial_dims = 1

---@param ... any
function Conv1d:init(...)
  Convolution.init(self, keywords(self.class_name, Convolution.ARGUMENTS, ...))
end

---@param x ddp.Tensor shape (N, in_channels, L)
---@return ddp.Tensor
function Conv1d:forward(x)
  local input, padding = padded_input(self, x)
  return operators.conv1d(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)
end

return Conv1d
