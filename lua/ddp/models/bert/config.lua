--- BERT's settings, under the keys of Hugging Face's BertConfig.
local activations = require("ddp.models.common.activations")
local checks = require("ddp.internal.checks")
local common = require("ddp.models.common.config")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")
local loading = require("ddp.models.common.loading")

local config = {}

config.KEYS = {
  "vocab_size",
  "hidden_size",
  "num_hidden_layers",
  "num_attention_heads",
  "intermediate_size",
  "hidden_act",
  "hidden_dropout_prob",
  "attention_probs_dropout_prob",
  "max_position_embeddings",
  "type_vocab_size",
  "initializer_range",
  "layer_norm_eps",
  "pad_token_id",
  "classifier_dropout",
}

local FIXED = {
  add_cross_attention = false,
  is_causal = false,
  is_decoder = false,
  position_embedding_type = "absolute",
  pruned_heads = false,
  quantization_config = false,
}

local check = checks("bert")

--- The number of classes, which their names also give.
---@param given table<string, any>
---@return integer?
function config.label_count(given)
  local names = given.id2label
  if names == nil then
    return given.num_labels ~= nil and check:integer("num_labels", given.num_labels, 1) or nil
  end
  local is_list = type(names) == "table" and names[1] ~= nil
  for _, name in ipairs(is_list and names or {}) do
    is_list = is_list and type(name) == "string"
  end
  check:that("id2label", names, is_list, "a list of the classes' names")
  return check:that(
    "num_labels",
    given.num_labels or #names,
    (given.num_labels or #names) == #names,
    "that of id2label"
  )
end

--- Checks the settings, and adds the defaults, which are those of bert-base-uncased.
---@param given table<string, any>
---@return table<string, any>
function config.complete(given)
  local result = { num_labels = config.label_count(given), id2label = given.id2label and { unpack(given.id2label) } }
  local take = common.taker(check, given, result)
  take("integer", "vocab_size", 1, 30522)
  take("integer", "hidden_size", 1, 768)
  take("integer", "num_hidden_layers", 1, 12)
  take("integer", "num_attention_heads", 1, 12)
  local heads, width = result.num_attention_heads, result.hidden_size
  check:that("num_attention_heads", heads, width % heads == 0, "a divisor of hidden_size, " .. width)
  take("integer", "intermediate_size", 1, 3072)
  take("choice", "hidden_act", activations.NAMES, "gelu")
  take("number", "hidden_dropout_prob", 0, 1, 0.1)
  take("number", "attention_probs_dropout_prob", 0, 1, 0.1)
  take("integer", "max_position_embeddings", 1, 512)
  take("integer", "type_vocab_size", 1, 2)
  take("number", "initializer_range", 0, math.huge, 0.02)
  take("number", "layer_norm_eps", 0, math.huge, 1e-12)
  take("number", "classifier_dropout", 0, 1, result.hidden_dropout_prob)
  local padding = given.pad_token_id == nil and 1 or given.pad_token_id
  result.pad_token_id = common.token(check, "pad_token_id", padding, result.vocab_size)
  return result
end

---@param source ddp.models.Source
---@return table<string, any>
function config.read(source)
  return common.read(source, { "bert" }, FIXED)
end

--- The names that config.json gives to so many classes.
---@param stored table<string, any>
---@param count integer
---@return string[]?
function config.label_names(stored, count)
  local names = {}
  for class = 1, type(stored.id2label) == "table" and count or 0 do
    names[#names + 1] = stored.id2label[tostring(class - 1)]
  end
  return #names == count and names or nil
end

---@param source ddp.models.Source
---@param given table<string, any>
---@param stored table<string, any>
---@param state table<string, ddp.Tensor> without "bert."
---@return table<string, any>
function config.merge(source, given, stored, state)
  if not stored.num_attention_heads and not given.num_attention_heads then
    errors.raise(
      "bert: %s has no config.json with num_attention_heads, and weights do not show it; pass it",
      source.name
    )
  end
  local shown, layers = {}, given.num_hidden_layers or stored.num_hidden_layers
  shown.vocab_size, shown.hidden_size = unpack(hub.shape_of(source, state, "embeddings.word_embeddings.weight", 2))
  shown.max_position_embeddings = hub.shape_of(source, state, "embeddings.position_embeddings.weight", 2)[1]
  shown.type_vocab_size = hub.shape_of(source, state, "embeddings.token_type_embeddings.weight", 2)[1]
  shown.intermediate_size = hub.shape_of(source, state, "encoder.layer.0.intermediate.dense.weight", 2)[1]
  shown.num_hidden_layers = loading.count_layers(source, state, "encoder.layer.%d.output.dense.weight", layers)
  local merged = common.merge(config.KEYS, given, stored, shown)
  merged.num_labels, merged.id2label = given.num_labels, given.id2label
  return config.complete(merged)
end

local FRACTIONAL =
  "hidden_dropout_prob attention_probs_dropout_prob initializer_range layer_norm_eps classifier_dropout"

--- What config.json is to hold.
---@param settings table<string, any>
---@param architecture string
---@return table<string, any>
function config.entries(settings, architecture)
  local entries = { architectures = { architecture }, model_type = "bert" }
  if architecture ~= "BertModel" then
    entries.id2label, entries.label2id = {}, {}
    for class = 0, settings.num_labels - 1 do
      local name = settings.id2label and settings.id2label[class + 1] or "LABEL_" .. class
      entries.id2label[tostring(class)], entries.label2id[name] = name, class
    end
  end
  return common.for_file(entries, settings, config.KEYS, FRACTIONAL)
end

return config
