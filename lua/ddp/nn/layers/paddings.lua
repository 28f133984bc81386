--- The padding layers. `padding` is one amount for all sides, or a pair for each dimension, the last one's first.
local function_layer = require("ddp.nn.layers.function_layer")

---@param name string
---@param dims integer
---@param mode string
---@param takes_value boolean?
---@return any
local function padding(name, dims, mode, takes_value)
  local made = function_layer.define(name, {
    call = "pad",
    settings = { "padding", takes_value and "value" or nil },
    readers = { padding = function_layer.reader("integers", 2 * dims, -2 ^ 53), value = function_layer.number() },
    passed = { "padding", "mode", takes_value and "value" or nil },
  })
  made.mode = mode
  return made
end

local classes = {}

--- ZeroPad1d(padding): pads the last dimension with zeros.
---@class ddp.nn.ZeroPad1d: ddp.nn.FunctionLayer
classes.ZeroPad1d = padding("ZeroPad1d", 1, "constant")

--- ZeroPad2d(padding): pads the last two dimensions with zeros.
---@class ddp.nn.ZeroPad2d: ddp.nn.FunctionLayer
classes.ZeroPad2d = padding("ZeroPad2d", 2, "constant")

--- ZeroPad3d(padding): pads the last three dimensions with zeros.
---@class ddp.nn.ZeroPad3d: ddp.nn.FunctionLayer
classes.ZeroPad3d = padding("ZeroPad3d", 3, "constant")

--- ConstantPad1d(padding, value): pads the last dimension with a value.
---@class ddp.nn.ConstantPad1d: ddp.nn.FunctionLayer
classes.ConstantPad1d = padding("ConstantPad1d", 1, "constant", true)

--- ConstantPad2d(padding, value): pads the last two dimensions with a value.
---@class ddp.nn.ConstantPad2d: ddp.nn.FunctionLayer
classes.ConstantPad2d = padding("ConstantPad2d", 2, "constant", true)

--- ConstantPad3d(padding, value): pads the last three dimensions with a value.
---@class ddp.nn.ConstantPad3d: ddp.nn.FunctionLayer
classes.ConstantPad3d = padding("ConstantPad3d", 3, "constant", true)

--- ReflectionPad1d(padding): pads the last dimension with a mirror image.
---@class ddp.nn.ReflectionPad1d: ddp.nn.FunctionLayer
classes.ReflectionPad1d = padding("ReflectionPad1d", 1, "reflect")

--- ReflectionPad2d(padding): pads the last two dimensions with a mirror image.
---@class ddp.nn.ReflectionPad2d: ddp.nn.FunctionLayer
classes.ReflectionPad2d = padding("ReflectionPad2d", 2, "reflect")

--- ReflectionPad3d(padding): pads the last three dimensions with a mirror image.
---@class ddp.nn.ReflectionPad3d: ddp.nn.FunctionLayer
classes.ReflectionPad3d = padding("ReflectionPad3d", 3, "reflect")

--- ReplicationPad1d(padding): pads the last dimension by repeating the edge.
---@class ddp.nn.ReplicationPad1d: ddp.nn.FunctionLayer
classes.ReplicationPad1d = padding("ReplicationPad1d", 1, "replicate")

--- ReplicationPad2d(padding): pads the last two dimensions by repeating the edge.
---@class ddp.nn.ReplicationPad2d: ddp.nn.FunctionLayer
classes.ReplicationPad2d = padding("ReplicationPad2d", 2, "replicate")

--- ReplicationPad3d(padding): pads the last three dimensions by repeating the edge.
---@class ddp.nn.ReplicationPad3d: ddp.nn.FunctionLayer
classes.ReplicationPad3d = padding("ReplicationPad3d", 3, "replicate")

--- CircularPad1d(padding): pads the last dimension with the other end.
---@class ddp.nn.CircularPad1d: ddp.nn.FunctionLayer
classes.CircularPad1d = padding("CircularPad1d", 1, "circular")

--- CircularPad2d(padding): pads the last two dimensions with the other end.
---@class ddp.nn.CircularPad2d: ddp.nn.FunctionLayer
classes.CircularPad2d = padding("CircularPad2d", 2, "circular")

--- CircularPad3d(padding): pads the last three dimensions with the other end.
---@class ddp.nn.CircularPad3d: ddp.nn.FunctionLayer
classes.CircularPad3d = padding("CircularPad3d", 3, "circular")

return classes
