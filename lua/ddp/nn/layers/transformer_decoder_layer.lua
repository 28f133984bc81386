local arguments = require("ddp.internal.arguments")
local block = require("ddp.nn.layers.transformer_block")
local checks = require("ddp.internal.checks")

--- Self-attention, attention to the encoder's output, and then a feed-forward network.
---@class ddp.nn.TransformerDecoderLayer: ddp.nn.TransformerBlock
local TransformerDecoderLayer = block.Base:extend("TransformerDecoderLayer")
TransformerDecoderLayer.attention_names = { "self_attn", "multihead_attn" }

--- TransformerDecoder takes the same.
TransformerDecoderLayer.forward_names = {
  "tgt",
  "memory",
  "tgt_mask",
  "memory_mask",
  "tgt_key_padding_mask",
  "memory_key_padding_mask",
  "tgt_is_causal",
  "memory_is_causal",
}

---@param layer ddp.nn.TransformerBlock
---@param x ddp.Tensor
---@param memory ddp.Tensor
---@param mask ddp.Tensor?
---@param padding ddp.Tensor?
---@param is_causal boolean?
---@return ddp.Tensor
local function cross_attention(layer, x, memory, mask, padding, is_causal)
  return (layer.multihead_attn(x, memory, memory, padding, false, mask, true, is_causal))
end

--- (tgt, memory, tgt_mask?, memory_mask?, tgt_key_padding_mask?, memory_key_padding_mask?, tgt_is_causal = false,
--- memory_is_causal = false): `tgt` is (T, N, d_model) and `memory` is (S, N, d_model); with batch_first, N leads. The
--- masks are those of MultiheadAttention.
---@param ... any
---@return ddp.Tensor # shaped like `tgt`
function TransformerDecoderLayer:forward(...)
  local check = checks(self.class_name)
  local x, memory, mask, memory_mask, padding, memory_padding, is_causal, is_memory_causal =
    arguments.parse(self.class_name, self.forward_names, ...)
  check:tensor("tgt", x)
  check:tensor("memory", memory)
  local residual = block.residual
  x = residual(self, self.norm1, self.dropout1, block.self_attention, x, mask, padding, is_causal)
  x =
    residual(self, self.norm2, self.dropout2, cross_attention, x, memory, memory_mask, memory_padding, is_memory_causal)
  return residual(self, self.norm3, self.dropout3, block.feed_forward, x)
end

return TransformerDecoderLayer
