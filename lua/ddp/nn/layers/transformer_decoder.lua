local Module = require("ddp.nn.module")
local TransformerDecoderLayer = require("ddp.nn.layers.transformer_decoder_layer")
local arguments = require("ddp.internal.arguments")
local transformer_stack = require("ddp.nn.layers.transformer_stack")

--- TransformerDecoder(decoder_layer, num_layers, norm?): copies of a layer, one after the other, and then `norm`. They
--- all start with that layer's weights.
---@class ddp.nn.TransformerDecoder: ddp.nn.Module
local TransformerDecoder = Module:extend("TransformerDecoder")

local FORWARD_NAMES = TransformerDecoderLayer.forward_names

---@param ... any
function TransformerDecoder:init(...)
  transformer_stack(
    self,
    "decoder_layer",
    arguments.parse(self.class_name, { "decoder_layer", "num_layers", "norm" }, ...)
  )
end

--- (tgt, memory, tgt_mask?, memory_mask?, tgt_key_padding_mask?, memory_key_padding_mask?, tgt_is_causal = false,
--- memory_is_causal = false): each layer is given these, by position.
---@param ... any
---@return ddp.Tensor # shaped like `tgt`
function TransformerDecoder:forward(...)
  local given = { arguments.parse(self.class_name, FORWARD_NAMES, ...) }
  local x = given[1]
  for _, layer in ipairs(self.layers) do
    x = layer(x, unpack(given, 2, #FORWARD_NAMES))
  end
  return self.norm and self.norm(x) or x
end

return TransformerDecoder
