--- GPT-2 below its head, with Hugging Face's names.
local activations = require("ddp.models.common.activations")
local ddp = require("ddp")
local decoder = require("ddp.models.common.decoder")
local errors = require("ddp.internal.errors")

local nn = ddp.nn
local F = nn.functional

--- A linear layer whose weight has the shape (in, out).
---@class ddp.models.Conv1D: ddp.nn.Module
local Conv1D = nn.Module:extend("Conv1D")

Conv1D.fan_in_fan_out = true

---@param fan_in integer
---@param fan_out integer
---@param deviation number of new weights
function Conv1D:init(fan_in, fan_out, deviation)
  self.weight = nn.Parameter(ddp.empty(fan_in, fan_out))
  self.bias = nn.Parameter(ddp.empty(fan_out))
  self.deviation = deviation
  self.in_features, self.out_features = fan_in, fan_out
end

--- Draws the weight from a normal distribution, and clears the bias.
function Conv1D:reset_parameters()
  nn.init.normal_(self.weight, 0, self.deviation)
  nn.init.zeros_(self.bias)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Conv1D:forward(x)
  return F.linear(x, self.weight:t(), self.bias)
end

---@return string
function Conv1D:extra_repr()
  return table.concat(self.weight.shape, ", ")
end

--- Each block adds two terms to the residual stream, whose variance should not grow with the depth.
---@param config table<string, any>
---@return number
local function residual_deviation(config)
  return config.initializer_range / math.sqrt(2 * config.n_layer)
end

---@class ddp.models.GPT2Attention: ddp.nn.Module
local Attention = nn.Module:extend("GPT2Attention")

---@param config table<string, any>
---@param layer integer
function Attention:init(config, layer)
  local width = config.n_embd
  self.c_attn = Conv1D(width, 3 * width, config.initializer_range)
  self.c_proj = Conv1D(width, width, residual_deviation(config))
  self.attn_dropout, self.resid_dropout = nn.Dropout(config.attn_pdrop), nn.Dropout(config.resid_pdrop)
  self.heads, self.layer = config.n_head, layer
  self.scale = (config.scale_attn_weights and math.sqrt(config.n_head / width) or 1)
    / (config.scale_attn_by_inverse_layer_idx and layer or 1)
end

---@param x ddp.Tensor shape (N, T, width)
---@param visible { attn_mask: ddp.Tensor?, is_causal: boolean }
---@param cache ddp.models.Cache?
---@return ddp.Tensor
function Attention:forward(x, visible, cache)
  local batch, length, width = unpack(x.shape)
  local parts = self.c_attn(x):chunk(3, -1)
  for position, part in ipairs(parts) do
    parts[position] = part:view(batch, length, self.heads, width / self.heads):transpose(2, 3)
  end
  local key, value = decoder.with_past(cache, self.layer, parts[2], parts[3])
  local dropout = self.attn_dropout.training and self.attn_dropout.p or 0
  local mixed =
    F.scaled_dot_product_attention(parts[1], key, value, visible.attn_mask, dropout, visible.is_causal, self.scale)
  return self.resid_dropout(self.c_proj(mixed:transpose(2, 3):reshape(batch, length, width)))
end

---@class ddp.models.GPT2MLP: ddp.nn.Module
local MLP = nn.Module:extend("GPT2MLP")

---@param config table<string, any>
function MLP:init(config)
  self.c_fc = Conv1D(config.n_embd, config.n_inner, config.initializer_range)
  self.c_proj = Conv1D(config.n_inner, config.n_embd, residual_deviation(config))
  self.act = activations.new(config.activation_function)
  self.dropout = nn.Dropout(config.resid_pdrop)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function MLP:forward(x)
  return self.dropout(self.c_proj(self.act(self.c_fc(x))))
end

---@class ddp.models.GPT2Block: ddp.nn.Module
local Block = nn.Module:extend("GPT2Block")

---@param config table<string, any>
---@param layer integer
function Block:init(config, layer)
  self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
  self.attn = Attention(config, layer)
  self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
  self.mlp = MLP(config)
end

---@param x ddp.Tensor
---@param visible { attn_mask: ddp.Tensor?, is_causal: boolean }
---@param cache ddp.models.Cache?
---@return ddp.Tensor
function Block:forward(x, visible, cache)
  x = x + self.attn(self.ln_1(x), visible, cache)
  return x + self.mlp(self.ln_2(x))
end

---@class ddp.models.GPT2Model: ddp.nn.Module
local Transformer = nn.Module:extend("GPT2Model")

---@param config table<string, any>
function Transformer:init(config)
  local width = config.n_embd
  self.wte = nn.Embedding(config.vocab_size, width)
  self.wpe = nn.Embedding(config.n_positions, width)
  self.drop = nn.Dropout(config.embd_pdrop)
  self.h = nn.ModuleList()
  for layer = 1, config.n_layer do
    self.h:append(Block(config, layer))
  end
  self.ln_f = nn.LayerNorm(width, config.layer_norm_epsilon)
end

--- The last hidden state of each token.
---@param ids ddp.Tensor shape (N, T)
---@param mask ddp.Tensor? shape (N, earlier tokens + T), 0 for padding
---@param positions ddp.Tensor? shape (N, T)
---@param cache ddp.models.Cache?
---@return ddp.Tensor # shape (N, T, width)
function Transformer:forward(ids, mask, positions, cache)
  local past, most = decoder.past_length("gpt2", ids, cache), self.wpe.num_embeddings
  if positions == nil and past + ids:size(2) > most then
    errors.raise("gpt2: a sequence has %d tokens, but n_positions is %d; give it fewer", past + ids:size(2), most)
  end
  local visible = decoder.visible_keys("gpt2", ids, mask, past)
  local x = self.drop(self.wte(ids) + self.wpe(decoder.positions("gpt2", ids, positions, past)))
  for _, block in ipairs(self.h) do
    x = block(x, visible, cache)
  end
  return self.ln_f(x)
end

return Transformer
