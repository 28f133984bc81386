local Module = require("ddp.nn.module")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local printing = require("ddp.nn.printing")
local weighted = require("ddp.nn.layers.weighted")

--- The base of the convolution layers.
---@class ddp.nn.Convolution: ddp.nn.Module
---@field spatial_dims integer
---@field transposed boolean
local Convolution = Module:extend("Convolution")

--- The arguments of a convolution that is not transposed.
Convolution.ARGUMENTS = {
  "in_channels",
  "out_channels",
  "kernel_size",
  "stride",
  "padding",
  "dilation",
  "groups",
  "bias",
  "padding_mode",
  "device",
  "dtype",
}
Convolution.transposed = false

--- Checks and keeps the arguments, given by name, and makes the parameters.
---@param given table<string, any>
function Convolution:init(given)
  local check, dims = checks(self.class_name), self.spatial_dims
  self.in_channels = check:integer("in_channels", given.in_channels, 1)
  self.out_channels = check:integer("out_channels", given.out_channels, 1)
  self.kernel_size = check:integers("kernel_size", given.kernel_size, dims, 1)
  self.stride = check:integers("stride", given.stride, dims, 1, 1)
  self.dilation = check:integers("dilation", given.dilation, dims, 1, 1)
  if type(given.padding) == "string" and not self.transposed then
    self.padding = check:choice("padding", given.padding, { "same", "valid" })
    check:that("stride", self.stride, self.padding == "valid" or math.max(unpack(self.stride)) == 1, '1 for "same"')
  else
    self.padding = check:integers("padding", given.padding, dims, 0, 0)
  end
  local modes = self.transposed and { "zeros" } or { "zeros", "reflect", "replicate", "circular" }
  self.padding_mode = check:choice("padding_mode", given.padding_mode, modes, "zeros")
  self.groups = check:integer("groups", given.groups, 1, 1)
  if self.in_channels % self.groups ~= 0 or self.out_channels % self.groups ~= 0 then
    local message = "%s: groups (%d) must divide in_channels (%d) and out_channels (%d)"
    errors.raise(message, self.class_name, self.groups, self.in_channels, self.out_channels)
  end

  local rows, columns = self.out_channels, self.in_channels
  if self.transposed then
    rows, columns = columns, rows
  end
  local shape = { rows, columns / self.groups, unpack(self.kernel_size) }
  local bias_size = check:boolean("bias", given.bias, true) and self.out_channels
  weighted.add_parameters(self, shape, bias_size, { device = given.device, dtype = given.dtype or "float32" })
  self:reset_parameters()
end

Convolution.reset_parameters = weighted.reset_parameters

---@return string
function Convolution:extra_repr()
  local shown = { "kernel_size" }
  for _, setting in ipairs({ { "stride", 1 }, { "padding", 0 }, { "output_padding", 0 }, { "dilation", 1 } }) do
    local name, default = setting[1], setting[2]
    if type(self[name]) == "string" or (self[name] and math.max(unpack(self[name])) ~= default) then
      shown[#shown + 1] = name
    end
  end
  shown[#shown + 1] = self.groups ~= 1 and "groups" or nil
  shown[#shown + 1] = self.padding_mode ~= "zeros" and "padding_mode" or nil
  local settings = printing.settings(self, unpack(shown)) .. (self.bias and "" or ", bias = false")
  return ("%d, %d, %s"):format(self.in_channels, self.out_channels, settings)
end

return Convolution
