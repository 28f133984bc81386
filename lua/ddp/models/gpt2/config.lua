--- GPT-2's settings, under the keys of Hugging Face's GPT2Config.
local activations = require("ddp.models.common.activations")
local checks = require("ddp.internal.checks")
local common = require("ddp.models.common.config")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")
local loading = require("ddp.models.common.loading")

local config = {}

config.KEYS = {
  "vocab_size",
  "n_positions",
  "n_embd",
  "n_layer",
  "n_head",
  "n_inner",
  "activation_function",
  "resid_pdrop",
  "embd_pdrop",
  "attn_pdrop",
  "layer_norm_epsilon",
  "initializer_range",
  "scale_attn_weights",
  "scale_attn_by_inverse_layer_idx",
  "tie_word_embeddings",
  "bos_token_id",
  "eos_token_id",
  "pad_token_id",
}

local FIXED = { add_cross_attention = false, pruned_heads = false, quantization_config = false }
local GPT2_VOCABULARY = 50257

--- Weights do not show the number of heads, but the published sizes have these.
local HEADS_BY_WIDTH = { [768] = 12, [1024] = 16, [1280] = 20, [1600] = 25 }

--- Checks the settings, and adds the defaults, which are those of the smallest GPT-2.
---@param given table<string, any>
---@return table<string, any>
function config.complete(given)
  local check, result = checks("gpt2"), {}
  local take = common.taker(check, given, result)
  take("integer", "vocab_size", 1, GPT2_VOCABULARY)
  take("integer", "n_positions", 1, 1024)
  take("integer", "n_embd", 1, 768)
  take("integer", "n_layer", 1, 12)
  take("integer", "n_head", 1, 12)
  check:that("n_head", result.n_head, result.n_embd % result.n_head == 0, "a divisor of n_embd, " .. result.n_embd)
  take("integer", "n_inner", 1, 4 * result.n_embd)
  take("choice", "activation_function", activations.NAMES, "gelu_new")
  take("number", "resid_pdrop", 0, 1, 0.1)
  take("number", "embd_pdrop", 0, 1, 0.1)
  take("number", "attn_pdrop", 0, 1, 0.1)
  take("number", "layer_norm_epsilon", 0, math.huge, 1e-5)
  take("number", "initializer_range", 0, math.huge, 0.02)
  take("boolean", "scale_attn_weights", true)
  take("boolean", "scale_attn_by_inverse_layer_idx", false)
  take("boolean", "tie_word_embeddings", true)
  for key in pairs(common.TOKEN_KEYS) do
    local is_end_of_text = given[key] == nil and key ~= "pad_token_id" and result.vocab_size == GPT2_VOCABULARY
    result[key] = common.token(check, key, is_end_of_text and GPT2_VOCABULARY or given[key], result.vocab_size)
  end
  return result
end

---@param source ddp.models.Source
---@return table<string, any>
function config.read(source)
  return common.read(source, { "gpt2" }, FIXED)
end

---@param source ddp.models.Source
---@param given table<string, any>
---@param stored table<string, any>
---@param state table<string, ddp.Tensor>
---@return table<string, any>
function config.merge(source, given, stored, state)
  local shown = {}
  shown.vocab_size, shown.n_embd = unpack(hub.shape_of(source, state, "transformer.wte.weight", 2))
  shown.n_positions = hub.shape_of(source, state, "transformer.wpe.weight", 2)[1]
  shown.n_inner = hub.shape_of(source, state, "transformer.h.0.mlp.c_fc.weight", 2)[2]
  shown.n_head = HEADS_BY_WIDTH[shown.n_embd]
  shown.n_layer = loading.count_layers(source, state, "transformer.h.%d.ln_1.weight", given.n_layer or stored.n_layer)
  local merged = common.merge(config.KEYS, given, stored, shown)
  if merged.n_head == nil then
    errors.raise("gpt2: %s has no config.json with n_head, and weights do not show it; pass n_head", source.name)
  end
  return config.complete(merged)
end

--- What config.json is to hold.
---@param settings table<string, any>
---@return table<string, any>
function config.entries(settings)
  local fractional = "resid_pdrop embd_pdrop attn_pdrop layer_norm_epsilon initializer_range"
  return common.for_file(
    { architectures = { "GPT2LMHeadModel" }, model_type = "gpt2" },
    settings,
    config.KEYS,
    fractional
  )
end

return config
