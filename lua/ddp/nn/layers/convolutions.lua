--- The convolution layers.
local Convolution = require("ddp.nn.layers.convolution")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local padded_input = require("ddp.nn.layers.padded_input")

---@param name string
---@param dims integer
---@return any
local function convolution(name, dims)
  local made, convolve = Convolution:extend(name), operators[("conv%dd"):format(dims)]
  made.spatial_dims = dims

  ---@param ... any
  function made:init(...)
    Convolution.init(self, keywords(self.class_name, Convolution.ARGUMENTS, ...))
  end

  ---@param x ddp.Tensor shape (N, in_channels, ...)
  ---@return ddp.Tensor
  function made:forward(x)
    local input, padding = padded_input(self, x)
    return convolve(input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)
  end

  return made
end

local TRANSPOSED_ARGUMENTS = {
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

--- The output padding that gives `output_size`, which is the last sizes, or a whole shape.
---@param layer ddp.nn.Convolution
---@param x ddp.Tensor
---@param output_size any
---@return integer[]
local function padding_for(layer, x, output_size)
  local check, dims = checks(layer.class_name), layer.spatial_dims
  if type(output_size) == "table" and #output_size == check:tensor("input", x):dim() then
    output_size = { unpack(output_size, #output_size - dims + 1) }
  end
  local padding = check:integers("output_size", output_size, dims, 1)
  for dim, wanted in ipairs(padding) do
    local stride, reach = layer.stride[dim], layer.dilation[dim] * (layer.kernel_size[dim] - 1) + 1
    local least = (x:size(dim - dims - 1) - 1) * stride - 2 * layer.padding[dim] + reach
    if wanted < least or wanted >= least + stride then
      local message = "%s: output_size asks for %d, but this input can give only %d to %d"
      errors.raise(message, layer.class_name, wanted, least, least + stride - 1)
    end
    padding[dim] = wanted - least
  end
  return padding
end

---@param name string
---@param dims integer
---@return any
local function transposed(name, dims)
  local made, convolve = Convolution:extend(name), operators[("conv_transpose%dd"):format(dims)]
  made.spatial_dims, made.transposed = dims, true

  ---@param ... any
  function made:init(...)
    local given = keywords(self.class_name, TRANSPOSED_ARGUMENTS, ...)
    self.output_padding = checks(self.class_name):integers("output_padding", given.output_padding, dims, 0, 0)
    Convolution.init(self, given)
  end

  ---@param x ddp.Tensor shape (N, in_channels, ...)
  ---@param output_size integer[]? chooses among the sizes that a stride above 1 allows
  ---@return ddp.Tensor
  function made:forward(x, output_size)
    local extra = self.output_padding
    if output_size then
      extra = padding_for(self, x, arguments.parse(self.class_name, { "output_size" }, output_size))
    end
    return convolve(x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)
  end

  return made
end

local classes = {}

--- Conv1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true,
--- padding_mode = "zeros", device, dtype): slides learned filters over signals (N, C, L).
---@class ddp.nn.Conv1d: ddp.nn.Convolution
classes.Conv1d = convolution("Conv1d", 1)

--- Conv2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true,
--- padding_mode = "zeros", device, dtype): slides learned filters over images (N, C, H, W).
---@class ddp.nn.Conv2d: ddp.nn.Convolution
classes.Conv2d = convolution("Conv2d", 2)

--- Conv3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, dilation = 1, groups = 1, bias = true,
--- padding_mode = "zeros", device, dtype): slides learned filters over volumes (N, C, D, H, W).
---@class ddp.nn.Conv3d: ddp.nn.Convolution
classes.Conv3d = convolution("Conv3d", 3)

--- ConvTranspose1d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1,
--- bias = true, dilation = 1, padding_mode = "zeros", device, dtype): the transpose of a convolution, which enlarges
--- signals (N, C, L) by the stride.
---@class ddp.nn.ConvTranspose1d: ddp.nn.Convolution
classes.ConvTranspose1d = transposed("ConvTranspose1d", 1)

--- ConvTranspose2d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1,
--- bias = true, dilation = 1, padding_mode = "zeros", device, dtype): the transpose of a convolution, which enlarges
--- images (N, C, H, W) by the stride.
---@class ddp.nn.ConvTranspose2d: ddp.nn.Convolution
classes.ConvTranspose2d = transposed("ConvTranspose2d", 2)

--- ConvTranspose3d(in_channels, out_channels, kernel_size, stride = 1, padding = 0, output_padding = 0, groups = 1,
--- bias = true, dilation = 1, padding_mode = "zeros", device, dtype): the transpose of a convolution, which enlarges
--- volumes (N, C, D, H, W) by the stride.
---@class ddp.nn.ConvTranspose3d: ddp.nn.Convolution
classes.ConvTranspose3d = transposed("ConvTranspose3d", 3)

return classes
