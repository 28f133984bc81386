--- What the layer, RMS and group norms share: a weight that starts at 1 and a bias that starts at 0.
local Parameter = require("ddp.nn.parameter")
local ddp = require("ddp")
local init = require("ddp.nn.initializers")

local affine = {}

---@param check ddp.Checks
---@param value any one size, or a list of them
---@return integer[]
function affine.normalized_shape(check, value)
  return check:integers("normalized_shape", value, type(value) == "table" and math.max(#value, 1) or 1, 0)
end

--- Gives a layer its parameters, not yet filled.
---@param layer ddp.nn.Module
---@param shape integer[]
---@param has_bias boolean
---@param given { device: string?, dtype: string? }
function affine.add_parameters(layer, shape, has_bias, given)
  local options = { device = given.device, dtype = given.dtype or "float32" }
  layer.weight = Parameter(ddp.empty(shape, options))
  layer.bias = has_bias and Parameter(ddp.empty(shape, options)) or nil
end

--- Sets the weight to ones and the bias to zeros.
---@param layer ddp.nn.Module
function affine.reset_parameters(layer)
  if layer.weight then
    init.ones_(layer.weight)
  end
  if layer.bias then
    init.zeros_(layer.bias)
  end
end

return affine
