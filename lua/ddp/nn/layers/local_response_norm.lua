local function_layer = require("ddp.nn.layers.function_layer")

local number = function_layer.number

--- LocalResponseNorm(size, alpha = 1e-4, beta = 0.75, k = 1): divides by (k + alpha * the mean square of `size`
--- neighbouring channels) ^ beta.
---@class ddp.nn.LocalResponseNorm: ddp.nn.FunctionLayer
local LocalResponseNorm = function_layer.define("LocalResponseNorm", {
  call = "local_response_norm",
  settings = { "size", "alpha", "beta", "k" },
  readers = { size = function_layer.reader("integer", 1), alpha = number(1e-4), beta = number(0.75), k = number(1) },
})

return LocalResponseNorm
