--- BERT's layers, with Hugging Face's names.
local activations = require("ddp.models.common.activations")
local ddp = require("ddp")

local nn = ddp.nn
local F = nn.functional

--- The sum of a vector for the token, one for its sentence and one for its position.
---@class ddp.models.BertEmbeddings: ddp.nn.Module
local Embeddings = nn.Module:extend("BertEmbeddings")

---@param config table<string, any>
function Embeddings:init(config)
  self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
  self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
  self.token_type_embeddings = nn.Embedding(config.type_vocab_size, config.hidden_size)
  self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
  self.dropout = nn.Dropout(config.hidden_dropout_prob)
end

---@param ids ddp.Tensor shape (N, T)
---@param sentences ddp.Tensor? of each token, from 1
---@return ddp.Tensor
function Embeddings:forward(ids, sentences)
  local positions = ddp.arange(ids:size(2), { device = ids.device })
  local x = self.word_embeddings(ids) + self.token_type_embeddings(sentences or ddp.ones_like(positions))
  return self.dropout(self.LayerNorm(x + self.position_embeddings(positions)))
end

---@class ddp.models.BertSelfAttention: ddp.nn.Module
local SelfAttention = nn.Module:extend("BertSelfAttention")

---@param config table<string, any>
function SelfAttention:init(config)
  self.query = nn.Linear(config.hidden_size, config.hidden_size)
  self.key = nn.Linear(config.hidden_size, config.hidden_size)
  self.value = nn.Linear(config.hidden_size, config.hidden_size)
  self.heads, self.dropout = config.num_attention_heads, config.attention_probs_dropout_prob
end

---@param x ddp.Tensor shape (N, T, hidden_size)
---@param visible ddp.Tensor? shape (N, 1, 1, T), false for padding
---@return ddp.Tensor
function SelfAttention:forward(x, visible)
  local heads = { self.heads, -1 }
  local query = self.query(x):unflatten(3, heads):transpose(2, 3)
  local key = self.key(x):unflatten(3, heads):transpose(2, 3)
  local value = self.value(x):unflatten(3, heads):transpose(2, 3)
  local mixed = F.scaled_dot_product_attention(query, key, value, visible, self.training and self.dropout or 0)
  return mixed:transpose(2, 3):flatten(3)
end

--- Ends each half of a layer: adds the result to that half's input, and normalises the sum.
---@class ddp.models.BertOutput: ddp.nn.Module
local Output = nn.Module:extend("BertOutput")

---@param config table<string, any>
---@param features integer
function Output:init(config, features)
  self.dense = nn.Linear(features, config.hidden_size)
  self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
  self.dropout = nn.Dropout(config.hidden_dropout_prob)
end

---@param result ddp.Tensor
---@param input ddp.Tensor
---@return ddp.Tensor
function Output:forward(result, input)
  return self.LayerNorm(input + self.dropout(self.dense(result)))
end

---@class ddp.models.BertLayer: ddp.nn.Module
local Layer = nn.Module:extend("BertLayer")

---@param config table<string, any>
function Layer:init(config)
  self.attention =
    nn.ModuleDict({ { "self", SelfAttention(config) }, { "output", Output(config, config.hidden_size) } })
  self.intermediate = nn.ModuleDict({ dense = nn.Linear(config.hidden_size, config.intermediate_size) })
  self.activation = activations.new(config.hidden_act)
  self.output = Output(config, config.intermediate_size)
end

---@param x ddp.Tensor
---@param visible ddp.Tensor?
---@return ddp.Tensor
function Layer:forward(x, visible)
  x = self.attention.output(self.attention.self(x, visible), x)
  return self.output(self.activation(self.intermediate.dense(x)), x)
end

---@class ddp.models.BertEncoder: ddp.nn.Module
local Encoder = nn.Module:extend("BertEncoder")

---@param config table<string, any>
function Encoder:init(config)
  self.layer = nn.ModuleList()
  for _ = 1, config.num_hidden_layers do
    self.layer:append(Layer(config))
  end
end

---@param x ddp.Tensor
---@param mask ddp.Tensor? shape (N, T), 0 for padding
---@return ddp.Tensor
function Encoder:forward(x, mask)
  local visible = mask and mask:ne(0):to(x.device):unsqueeze(2):unsqueeze(2)
  for _, layer in ipairs(self.layer) do
    x = layer(x, visible)
  end
  return x
end

--- One vector for each text, made from the hidden state of its first token.
---@class ddp.models.BertPooler: ddp.nn.Module
local Pooler = nn.Module:extend("BertPooler")

---@param config table<string, any>
function Pooler:init(config)
  self.dense = nn.Linear(config.hidden_size, config.hidden_size)
end

---@param x ddp.Tensor shape (N, T, hidden_size)
---@return ddp.Tensor # shape (N, hidden_size)
function Pooler:forward(x)
  return self.dense(x:select(2, 1)):tanh()
end

return { Embeddings = Embeddings, Encoder = Encoder, Pooler = Pooler }
