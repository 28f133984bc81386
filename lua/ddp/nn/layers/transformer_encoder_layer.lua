local arguments = require("ddp.internal.arguments")
local block = require("ddp.nn.layers.transformer_block")
local checks = require("ddp.internal.checks")

--- Self-attention, and then a feed-forward network.
---@class ddp.nn.TransformerEncoderLayer: ddp.nn.TransformerBlock
local TransformerEncoderLayer = block.Base:extend("TransformerEncoderLayer")
TransformerEncoderLayer.attention_names = { "self_attn" }

local FORWARD_NAMES = { "src", "src_mask", "src_key_padding_mask", "is_causal" }

--- (src, src_mask?, src_key_padding_mask?, is_causal = false): `src` is (S, N, d_model), or with batch_first
--- (N, S, d_model), or lacks N. The masks are those of MultiheadAttention.
---@param ... any
---@return ddp.Tensor # shaped like `src`
function TransformerEncoderLayer:forward(...)
  local x, mask, padding, is_causal = arguments.parse(self.class_name, FORWARD_NAMES, ...)
  checks(self.class_name):tensor("src", x)
  x = block.residual(self, self.norm1, self.dropout1, block.self_attention, x, mask, padding, is_causal)
  return block.residual(self, self.norm2, self.dropout2, block.feed_forward, x)
end

return TransformerEncoderLayer
