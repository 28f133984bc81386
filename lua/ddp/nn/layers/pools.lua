--- The pooling layers.
local arguments = require("ddp.internal.arguments")
local function_layer = require("ddp.nn.layers.function_layer")
local operators = require("ddp.internal.operators")

local define, flag, reader = function_layer.define, function_layer.flag, function_layer.reader

---@param dims integer
---@return table<string, ddp.nn.SettingReader>
local function window_readers(dims)
  return {
    kernel_size = reader("integers", dims, 1),
    stride = function(check, name, value, layer)
      return check:integers(name, value, dims, 1, layer.kernel_size)
    end,
    padding = reader("integers", dims, 0, 0),
    dilation = reader("integers", dims, 1, 1),
    return_indices = flag,
    ceil_mode = flag,
    count_include_pad = reader("boolean", true),
    divisor_override = function(check, name, value)
      return value and check:integer(name, value, 1)
    end,
    norm_type = function_layer.number(),
    output_size = reader("integers", dims, 0),
  }
end

--- Makes the class for a function such as max_pool2d, given "max_pool" and 2.
---@param name string
---@param stem string
---@param dims integer
---@param definition table the rest of a ddp.nn.LayerDefinition
---@return any
local function pool(name, stem, dims, definition)
  definition.call, definition.readers = ("%s%dd"):format(stem, dims), window_readers(dims)
  return define(name, definition)
end

---@param name string
---@param dims integer
---@return any
local function max_pool(name, dims)
  return pool(name, "max_pool", dims, {
    settings = { "kernel_size", "stride", "padding", "dilation", "return_indices", "ceil_mode" },
    passed = { "kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices" },
    shown = { "kernel_size", "stride", "padding", "dilation", "ceil_mode" },
  })
end

---@param name string
---@param dims integer
---@return any
local function avg_pool(name, dims)
  local divisor = dims > 1 and "divisor_override" or nil
  return pool(name, "avg_pool", dims, {
    settings = { "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", divisor },
    shown = { "kernel_size", "stride", "padding" },
  })
end

---@param name string
---@param dims integer
---@return any
local function max_unpool(name, dims)
  local settings = { "kernel_size", "stride", "padding" }
  local made = pool(name, "max_unpool", dims, { settings = settings })
  --- (input, indices, output_size?): the input's values at their indices, among zeros.
  ---@param ... any
  ---@return ddp.Tensor
  function made:forward(...)
    local input, indices, size = arguments.parse(name, { "input", "indices", "output_size" }, ...)
    return operators[("max_unpool%dd"):format(dims)](input, indices, self.kernel_size, self.stride, self.padding, size)
  end
  return made
end

local classes = {}

--- MaxPool1d(kernel_size, stride = kernel_size, padding = 0, dilation = 1, return_indices = false, ceil_mode = false):
--- the largest element of each window of signals (N, C, L).
---@class ddp.nn.MaxPool1d: ddp.nn.FunctionLayer
classes.MaxPool1d = max_pool("MaxPool1d", 1)

--- MaxPool2d(kernel_size, stride = kernel_size, padding = 0, dilation = 1, return_indices = false, ceil_mode = false):
--- the largest element of each window of images (N, C, H, W).
---@class ddp.nn.MaxPool2d: ddp.nn.FunctionLayer
classes.MaxPool2d = max_pool("MaxPool2d", 2)

--- MaxPool3d(kernel_size, stride = kernel_size, padding = 0, dilation = 1, return_indices = false, ceil_mode = false):
--- the largest element of each window of volumes (N, C, D, H, W).
---@class ddp.nn.MaxPool3d: ddp.nn.FunctionLayer
classes.MaxPool3d = max_pool("MaxPool3d", 3)

--- AvgPool1d(kernel_size, stride = kernel_size, padding = 0, ceil_mode = false, count_include_pad = true): the mean of
--- each window of signals (N, C, L).
---@class ddp.nn.AvgPool1d: ddp.nn.FunctionLayer
classes.AvgPool1d = avg_pool("AvgPool1d", 1)

--- AvgPool2d(kernel_size, stride = kernel_size, padding = 0, ceil_mode = false, count_include_pad = true,
--- divisor_override?): the mean of each window of images (N, C, H, W).
---@class ddp.nn.AvgPool2d: ddp.nn.FunctionLayer
classes.AvgPool2d = avg_pool("AvgPool2d", 2)

--- AvgPool3d(kernel_size, stride = kernel_size, padding = 0, ceil_mode = false, count_include_pad = true,
--- divisor_override?): the mean of each window of volumes (N, C, D, H, W).
---@class ddp.nn.AvgPool3d: ddp.nn.FunctionLayer
classes.AvgPool3d = avg_pool("AvgPool3d", 3)

--- AdaptiveAvgPool1d(output_size): averages the windows that give signals (N, C, L) this size.
---@class ddp.nn.AdaptiveAvgPool1d: ddp.nn.FunctionLayer
classes.AdaptiveAvgPool1d = pool("AdaptiveAvgPool1d", "adaptive_avg_pool", 1, { settings = { "output_size" } })

--- AdaptiveAvgPool2d(output_size): averages the windows that give images (N, C, H, W) this size.
---@class ddp.nn.AdaptiveAvgPool2d: ddp.nn.FunctionLayer
classes.AdaptiveAvgPool2d = pool("AdaptiveAvgPool2d", "adaptive_avg_pool", 2, { settings = { "output_size" } })

--- AdaptiveAvgPool3d(output_size): averages the windows that give volumes (N, C, D, H, W) this size.
---@class ddp.nn.AdaptiveAvgPool3d: ddp.nn.FunctionLayer
classes.AdaptiveAvgPool3d = pool("AdaptiveAvgPool3d", "adaptive_avg_pool", 3, { settings = { "output_size" } })

--- AdaptiveMaxPool1d(output_size, return_indices = false): the maxima of the windows that give signals (N, C, L) this
--- size.
---@class ddp.nn.AdaptiveMaxPool1d: ddp.nn.FunctionLayer
classes.AdaptiveMaxPool1d =
  pool("AdaptiveMaxPool1d", "adaptive_max_pool", 1, { settings = { "output_size", "return_indices" } })

--- AdaptiveMaxPool2d(output_size, return_indices = false): the maxima of the windows that give images (N, C, H, W) this
--- size.
---@class ddp.nn.AdaptiveMaxPool2d: ddp.nn.FunctionLayer
classes.AdaptiveMaxPool2d =
  pool("AdaptiveMaxPool2d", "adaptive_max_pool", 2, { settings = { "output_size", "return_indices" } })

--- AdaptiveMaxPool3d(output_size, return_indices = false): the maxima of the windows that give volumes (N, C, D, H, W)
--- this size.
---@class ddp.nn.AdaptiveMaxPool3d: ddp.nn.FunctionLayer
classes.AdaptiveMaxPool3d =
  pool("AdaptiveMaxPool3d", "adaptive_max_pool", 3, { settings = { "output_size", "return_indices" } })

--- LPPool1d(norm_type, kernel_size, stride = kernel_size, ceil_mode = false): the p-norm of each window of signals (N,
--- C, L).
---@class ddp.nn.LPPool1d: ddp.nn.FunctionLayer
classes.LPPool1d = pool("LPPool1d", "lp_pool", 1, { settings = { "norm_type", "kernel_size", "stride", "ceil_mode" } })

--- LPPool2d(norm_type, kernel_size, stride = kernel_size, ceil_mode = false): the p-norm of each window of images (N,
--- C, H, W).
---@class ddp.nn.LPPool2d: ddp.nn.FunctionLayer
classes.LPPool2d = pool("LPPool2d", "lp_pool", 2, { settings = { "norm_type", "kernel_size", "stride", "ceil_mode" } })

--- LPPool3d(norm_type, kernel_size, stride = kernel_size, ceil_mode = false): the p-norm of each window of volumes (N,
--- C, D, H, W).
---@class ddp.nn.LPPool3d: ddp.nn.FunctionLayer
classes.LPPool3d = pool("LPPool3d", "lp_pool", 3, { settings = { "norm_type", "kernel_size", "stride", "ceil_mode" } })

--- MaxUnpool1d(kernel_size, stride = kernel_size, padding = 0): puts the results of MaxPool1d back among zeros.
---@class ddp.nn.MaxUnpool1d: ddp.nn.FunctionLayer
classes.MaxUnpool1d = max_unpool("MaxUnpool1d", 1)

--- MaxUnpool2d(kernel_size, stride = kernel_size, padding = 0): puts the results of MaxPool2d back among zeros.
---@class ddp.nn.MaxUnpool2d: ddp.nn.FunctionLayer
classes.MaxUnpool2d = max_unpool("MaxUnpool2d", 2)

--- MaxUnpool3d(kernel_size, stride = kernel_size, padding = 0): puts the results of MaxPool3d back among zeros.
---@class ddp.nn.MaxUnpool3d: ddp.nn.FunctionLayer
classes.MaxUnpool3d = max_unpool("MaxUnpool3d", 3)

return classes
