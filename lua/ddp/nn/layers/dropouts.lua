--- Dropout of whole channels, and the dropout that goes with SELU.
local function_layer = require("ddp.nn.layers.function_layer")

---@param name string
---@param call string
---@return any
local function dropout(name, call)
  return function_layer.define(name, {
    call = call,
    settings = { "p", "inplace" },
    readers = { p = function_layer.reader("number", 0, 1, 0.5) },
    passed = { "p", "training", "inplace" },
  })
end

local classes = {}

--- Dropout1d(p = 0.5, inplace = false): in training, zeroes whole channels of signals (N, C, L).
---@class ddp.nn.Dropout1d: ddp.nn.FunctionLayer
classes.Dropout1d = dropout("Dropout1d", "dropout1d")

--- Dropout2d(p = 0.5, inplace = false): in training, zeroes whole channels of images (N, C, H, W).
---@class ddp.nn.Dropout2d: ddp.nn.FunctionLayer
classes.Dropout2d = dropout("Dropout2d", "dropout2d")

--- Dropout3d(p = 0.5, inplace = false): in training, zeroes whole channels of volumes (N, C, D, H, W).
---@class ddp.nn.Dropout3d: ddp.nn.FunctionLayer
classes.Dropout3d = dropout("Dropout3d", "dropout3d")

--- AlphaDropout(p = 0.5, inplace = false): the dropout that keeps a mean of 0 and a variance of 1.
---@class ddp.nn.AlphaDropout: ddp.nn.FunctionLayer
classes.AlphaDropout = dropout("AlphaDropout", "alpha_dropout")

--- FeatureAlphaDropout(p = 0.5, inplace = false): AlphaDropout of whole channels of (N, C, ...).
---@class ddp.nn.FeatureAlphaDropout: ddp.nn.FunctionLayer
classes.FeatureAlphaDropout = dropout("FeatureAlphaDropout", "feature_alpha_dropout")

return classes
