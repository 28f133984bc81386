--- What linear and convolution layers share: a weight, a bias that may be absent, and how they start.
local Parameter = require("ddp.nn.parameter")
local ddp = require("ddp")
local init = require("ddp.nn.initializers")

local weighted = {}

--- Gives a layer its parameters, not yet filled.
---@param layer ddp.nn.Module
---@param shape integer[] of the weight
---@param bias_size integer|false
---@param options { device: string?, dtype: string? }
function weighted.add_parameters(layer, shape, bias_size, options)
  layer.weight = Parameter(ddp.empty(shape, options))
  layer.bias = bias_size and Parameter(ddp.empty({ bias_size }, options)) or nil
end

--- Draws the weight and the bias uniformly within 1 / sqrt(fan_in), as PyTorch's kaiming_uniform_ with a = sqrt(5)
--- does.
---@param layer ddp.nn.Module
function weighted.reset_parameters(layer)
  local fan_in = layer.weight:numel() / layer.weight:size(1)
  local bound = fan_in > 0 and 1 / math.sqrt(fan_in) or 0
  init.uniform_(layer.weight, -bound, bound)
  if layer.bias then
    init.uniform_(layer.bias, -bound, bound)
  end
end

return weighted
