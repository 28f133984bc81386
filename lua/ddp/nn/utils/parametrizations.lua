--- Ready-made parametrisations. nn.utils.parametrize.remove_parametrizations undoes them.
local parametrize = require("ddp.nn.utils.parametrize")
local spectral_norm = require("ddp.nn.utils.spectral_norm")
local weight_norm = require("ddp.nn.utils.weight_norm")

local parametrizations = {}

--- weight_norm(module, name = "weight", dim = 1): makes a weight the product of a magnitude for each slice along `dim`,
--- `original0`, and a direction, `original1`. With `dim` false or -1, there is one magnitude.
---@param ... any
---@return ddp.nn.Module module
function parametrizations.weight_norm(...)
  local module, name, dim = weight_norm.parse(...)
  return (parametrize.register_parametrization(module, name, weight_norm.Parametrization(dim), true))
end

--- spectral_norm(module, name = "weight", n_power_iterations = 1, eps = 1e-12, dim?): divides a weight by its largest
--- singular value. Each read of it in training mode improves the estimate. `dim` is that of the outputs: 1, or 2 for a
--- transposed convolution.
---@param ... any
---@return ddp.nn.Module module
function parametrizations.spectral_norm(...)
  local module, name, weight, settings = spectral_norm.parse(true, ...)
  return (parametrize.register_parametrization(module, name, spectral_norm.Parametrization(weight, settings)))
end

return parametrizations
