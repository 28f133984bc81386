local Convolution = require("ddp.nn.layers.convolution")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")

--- ConvTranspose2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1,
--- bias = true, dilation = 1, padding_mode = "zeros", device, dtype): the transpose of a convolution, which enlarges
--- images by the stride.
---@class ddp.nn.ConvTranspose2d: ddp.nn.Convolution
local ConvTranspose2d = Convolution:extend("ConvTranspose2d")

ConvTranspose2d.spatial_dims, ConvTranspose2d.transposed = 2, true

local NAMES = {
  "in_channels",
  "out_channels",
  "kernel_size",
  "stride",
  "padding",
  "output_padding",
  "groups",
  "bias",
  "dilation",
  "padding_mode",
  "device",
  "dtype",
}

---@param ... any
function ConvTranspose2d:init(...)
  local given = keywords(self.class_name, NAMES, ...)
  self.output_padding = checks(self.class_name):integers("output_padding", given.output_padding, 2, 0, 0)
  Convolution.init(self, given)
end

--- The output padding that gives `output_size`, which is {H, W} or a whole shape.
---@param layer ddp.nn.ConvTranspose2d
---@param x ddp.Tensor
---@param output_size any
---@return integer[]
local function padding_for(layer, x, output_size)
  local check = checks(layer.class_name)
  if type(output_size) == "table" and #output_size == check:tensor("input", x):dim() then
    output_size = { unpack(output_size, #output_size - 1) }
  end
  local padding = check:integers("output_size", output_size, 2, 1)
  for dim, wanted in ipairs(padding) do
    local stride, reach = layer.stride[dim], layer.dilation[dim] * (layer.kernel_size[dim] - 1) + 1
    local least = (x:size(dim - 3) - 1) * stride - 2 * layer.padding[dim] + reach
    if wanted < least or wanted >= least + stride then
      local message = "%s: output_size asks for %d, but this input can give only %d to %d"
      errors.raise(message, layer.class_name, wanted, least, least + stride - 1)
    end
    padding[dim] = wanted - least
  end
  return padding
end

---@param x ddp.Tensor shape (N, in_channels, H, W)
---@param output_size integer[]? chooses among the sizes that a stride above 1 allows
---@return ddp.Tensor
function ConvTranspose2d:forward(x, output_size)
  local extra = output_size and padding_for(self, x, arguments.parse(self.class_name, { "output_size" }, output_size))
  return operators.conv_transpose2d(
    x,
    self.weight,
    self.bias,
    self.stride,
    self.padding,
    extra or self.output_padding,
    self.groups,
    self.dilation
  )
end

return ConvTranspose2d
