--- Llama below its head, with Hugging Face's names.
local activations = require("ddp.models.common.activations")
local ddp = require("ddp")
local decoder = require("ddp.models.common.decoder")
local rotary = require("ddp.models.llama.rotary")

local nn = ddp.nn
local F = nn.functional

--- What all layers of one call need.
---@class ddp.models.LlamaContext
---@field rotation ddp.models.Rotation
---@field visible { attn_mask: ddp.Tensor?, is_causal: boolean }
---@field cache ddp.models.Cache?

--- Attention in which a group of query heads shares one head of keys and values.
---@class ddp.models.LlamaAttention: ddp.nn.Module
local Attention = nn.Module:extend("LlamaAttention")

---@param config table<string, any>
---@param layer integer
function Attention:init(config, layer)
  local width, bias = config.hidden_size, config.attention_bias or config.model_type == "qwen2"
  self.q_proj = nn.Linear(width, config.num_attention_heads * config.head_dim, bias)
  self.k_proj = nn.Linear(width, config.num_key_value_heads * config.head_dim, bias)
  self.v_proj = nn.Linear(width, config.num_key_value_heads * config.head_dim, bias)
  self.o_proj = nn.Linear(config.num_attention_heads * config.head_dim, width, config.attention_bias)
  self.layer, self.head_dim, self.dropout = layer, config.head_dim, config.attention_dropout
end

---@param x ddp.Tensor shape (N, T, hidden_size)
---@param context ddp.models.LlamaContext
---@return ddp.Tensor
function Attention:forward(x, context)
  local heads = { -1, self.head_dim }
  local query = rotary.apply(self.q_proj(x):unflatten(3, heads), context.rotation):transpose(2, 3)
  local key = rotary.apply(self.k_proj(x):unflatten(3, heads), context.rotation):transpose(2, 3)
  local value = self.v_proj(x):unflatten(3, heads):transpose(2, 3)
  key, value = decoder.with_past(context.cache, self.layer, key, value)
  local mixed = F.scaled_dot_product_attention(query, key, value, {
    attn_mask = context.visible.attn_mask,
    is_causal = context.visible.is_causal,
    dropout_p = self.training and self.dropout or 0,
    enable_gqa = true,
  })
  return self.o_proj(mixed:transpose(2, 3):flatten(3))
end

---@class ddp.models.LlamaMLP: ddp.nn.Module
local MLP = nn.Module:extend("LlamaMLP")

---@param config table<string, any>
function MLP:init(config)
  self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, config.mlp_bias)
  self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, config.mlp_bias)
  self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, config.mlp_bias)
  self.act_fn = activations.new(config.hidden_act)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function MLP:forward(x)
  return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
end

---@class ddp.models.LlamaDecoderLayer: ddp.nn.Module
local Layer = nn.Module:extend("LlamaDecoderLayer")

---@param config table<string, any>
---@param layer integer
function Layer:init(config, layer)
  self.self_attn = Attention(config, layer)
  self.mlp = MLP(config)
  self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
  self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
end

---@param x ddp.Tensor
---@param context ddp.models.LlamaContext
---@return ddp.Tensor
function Layer:forward(x, context)
  x = x + self.self_attn(self.input_layernorm(x), context)
  return x + self.mlp(self.post_attention_layernorm(x))
end

---@class ddp.models.LlamaModel: ddp.nn.Module
local Body = nn.Module:extend("LlamaModel")

---@param config table<string, any>
function Body:init(config)
  self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
  self.layers = nn.ModuleList()
  for layer = 1, config.num_hidden_layers do
    self.layers:append(Layer(config, layer))
  end
  self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
  self.rotary, self.sliding_window = rotary.new(config), config.sliding_window
  self.gradient_checkpointing = false
end

--- The last hidden state of each token.
---@param ids ddp.Tensor shape (N, T)
---@param mask ddp.Tensor? shape (N, earlier tokens + T), 0 for padding
---@param positions ddp.Tensor? shape (N, T)
---@param cache ddp.models.Cache?
---@return ddp.Tensor # shape (N, T, hidden_size)
function Body:forward(ids, mask, positions, cache)
  local past = decoder.past_length("llama", ids, cache)
  local x = self.embed_tokens(ids)
  local context = {
    rotation = rotary.at(self.rotary, decoder.positions("llama", ids, positions, past), x),
    visible = decoder.visible_keys("llama", ids, mask, past, self.sliding_window),
    cache = cache,
  }
  for _, layer in ipairs(self.layers) do
    x = self.gradient_checkpointing and not cache and ddp.autograd.recompute(layer, x, context) or layer(x, context)
  end
  return self.norm(x)
end

return Body
