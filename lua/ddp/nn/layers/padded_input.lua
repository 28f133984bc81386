local operators = require("ddp.internal.operators")

--- A convolution pads only with zeros, so the other padding modes pad its input first.
---@param layer ddp.nn.Convolution
---@param x ddp.Tensor
---@return ddp.Tensor input
---@return any padding what is left for the convolution to add
return function(layer, x)
  local padding = layer.padding
  if layer.padding_mode == "zeros" or padding == "valid" then
    return x, padding
  end
  local amounts = {}
  for dim = layer.spatial_dims, 1, -1 do
    local total = padding == "same" and layer.dilation[dim] * (layer.kernel_size[dim] - 1) or 2 * padding[dim]
    amounts[#amounts + 1] = math.floor(total / 2)
    amounts[#amounts + 1] = math.ceil(total / 2)
  end
  return operators.pad(x, amounts, layer.padding_mode), 0
end
