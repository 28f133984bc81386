local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local transformer_stack = require("ddp.nn.layers.transformer_stack")

--- TransformerEncoder(encoder_layer, num_layers, norm?, enable_nested_tensor?, mask_check?): copies of a layer, one
--- after the other, and then `norm`. They all start with that layer's weights. The last two arguments change nothing.
---@class ddp.nn.TransformerEncoder: ddp.nn.Module
local TransformerEncoder = Module:extend("TransformerEncoder")

local NAMES = { "encoder_layer", "num_layers", "norm", "enable_nested_tensor", "mask_check" }
local FORWARD_NAMES = { "src", "mask", "src_key_padding_mask", "is_causal" }

---@param ... any
function TransformerEncoder:init(...)
  local layer, count, norm = arguments.parse(self.class_name, NAMES, ...)
  transformer_stack(self, "encoder_layer", layer, count, norm)
end

--- (src, mask?, src_key_padding_mask?, is_causal = false): each layer is given these, by position.
---@param ... any
---@return ddp.Tensor # shaped like `src`
function TransformerEncoder:forward(...)
  local x, mask, padding, is_causal = arguments.parse(self.class_name, FORWARD_NAMES, ...)
  for _, layer in ipairs(self.layers) do
    x = layer(x, mask, padding, is_causal)
  end
  return self.norm and self.norm(x) or x
end

return TransformerEncoder
