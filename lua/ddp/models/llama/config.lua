--- Llama's settings, under the keys of Hugging Face's LlamaConfig. Mistral adds a sliding window, and Qwen 2
--- has biases for queries, keys and values alone.
local activations = require("ddp.models.common.activations")
local checks = require("ddp.internal.checks")
local common = require("ddp.models.common.config")
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")
local json = require("ddp.json")
local loading = require("ddp.models.common.loading")

local config = {}

config.KEYS = {
  "vocab_size",
  "hidden_size",
  "intermediate_size",
  "num_hidden_layers",
  "num_attention_heads",
  "num_key_value_heads",
  "head_dim",
  "hidden_act",
  "max_position_embeddings",
  "initializer_range",
  "rms_norm_eps",
  "tie_word_embeddings",
  "rope_theta",
  "rope_scaling",
  "attention_bias",
  "attention_dropout",
  "mlp_bias",
  "bos_token_id",
  "eos_token_id",
  "pad_token_id",
  "model_type",
  "sliding_window",
}

local MODEL_TYPES = { "llama", "mistral", "qwen2" }
local ARCHITECTURES = { llama = "LlamaForCausalLM", mistral = "MistralForCausalLM", qwen2 = "Qwen2ForCausalLM" }

local FIXED = {
  is_causal = true,
  partial_rotary_factor = 1,
  quantization_config = false,
  rope_interleaved = false,
}

local FIXED_BY_TYPE = {
  llama = { sliding_window = false },
  mistral = { layer_types = false },
  qwen2 = { use_sliding_window = false },
}

--- What transformers takes for a key that config.json lacks, where that is not Llama's and no weight shows it.
local MISTRAL_WINDOW = 4096
local POSITIONS_BY_TYPE = { mistral = 131072, qwen2 = 32768 }

local SMALLEST = 1e-30

local check = checks("llama")

---@param given table<string, any>
---@param result table<string, any>
---@param take fun(kind: string, key: string, ...: any)
local function take_yarn(given, result, take)
  local function magnitude(key)
    local weight = key and check:number(key, given[key], 0, math.huge) or 1
    return result.factor > 1 and 0.1 * weight * math.log(result.factor) + 1 or 1
  end
  local has_weights = (given.mscale or 0) ~= 0 and (given.mscale_all_dim or 0) ~= 0
  local default = has_weights and magnitude("mscale") / magnitude("mscale_all_dim") or magnitude()
  take("number", "attention_factor", 0, math.huge, default)
  take("number", "beta_fast", SMALLEST, math.huge, 32)
  take("number", "beta_slow", SMALLEST, math.huge, 1)
  take("boolean", "truncate", true)
end

--- Keys of a scaling that are read elsewhere, or that change nothing.
local OTHER_ROPE_KEYS = { type = true, rope_type = true, rope_theta = true, mscale = true, mscale_all_dim = true }
OTHER_ROPE_KEYS.original_max_position_embeddings, OTHER_ROPE_KEYS.finetuned = true, true

---@param given any
---@param positions integer
---@return table<string, any>? # nil for no scaling
local function checked_scaling(given, positions)
  given = given or {}
  check:that("rope_scaling", given, type(given) == "table", 'a table such as { rope_type = "linear", factor = 2 }')
  local kind =
    check:choice("rope_type", given.rope_type or given.type, { "default", "linear", "llama3", "yarn" }, "default")
  local result = { rope_type = kind }
  local take = common.taker(check, given, result)
  if kind ~= "default" then
    take("number", "factor", SMALLEST, math.huge)
  end
  if kind == "llama3" or kind == "yarn" then
    take("integer", "original_max_position_embeddings", 1, positions)
  end
  if kind == "llama3" then
    take("number", "low_freq_factor", SMALLEST, math.huge)
    take("number", "high_freq_factor", result.low_freq_factor, math.huge)
  elseif kind == "yarn" then
    take_yarn(given, result, take)
  end
  for key, value in pairs(given) do
    if result[key] == nil and not OTHER_ROPE_KEYS[key] and value ~= FIXED[key] then
      errors.raise('llama: %s is not supported in a rope_scaling of type "%s"', tostring(key), kind)
    end
  end
  return kind ~= "default" and result or nil
end

--- Checks the settings, and adds the defaults, which are those of Llama 2 with 7 billion parameters.
---@param given table<string, any>
---@return table<string, any>
function config.complete(given)
  local result = {}
  local take = common.taker(check, given, result)
  take("integer", "vocab_size", 1, 32000)
  take("integer", "hidden_size", 1, 4096)
  take("integer", "intermediate_size", 1, 11008)
  take("integer", "num_hidden_layers", 1, 32)
  take("integer", "num_attention_heads", 1, 32)
  local heads = result.num_attention_heads
  take("integer", "num_key_value_heads", 1, heads)
  local shared = result.num_key_value_heads
  check:that("num_key_value_heads", shared, heads % shared == 0, "a divisor of num_attention_heads, " .. heads)
  check:that("hidden_size", result.hidden_size, result.hidden_size % heads == 0, "a multiple of num_attention_heads")
  take("integer", "head_dim", 1, result.hidden_size / heads)
  check:that("head_dim", result.head_dim, result.head_dim % 2 == 0, "even, as its features are turned in pairs")
  take("choice", "hidden_act", activations.NAMES, "silu")
  take("integer", "max_position_embeddings", 1, 2048)
  take("number", "initializer_range", 0, math.huge, 0.02)
  take("number", "rms_norm_eps", 0, math.huge, 1e-6)
  take("boolean", "tie_word_embeddings", false)
  result.rope_scaling = checked_scaling(given.rope_scaling, result.max_position_embeddings)
  take("number", "rope_theta", 1, math.huge, given.rope_scaling and given.rope_scaling.rope_theta or 10000)
  take("boolean", "attention_bias", false)
  take("number", "attention_dropout", 0, 1, 0)
  take("boolean", "mlp_bias", false)
  take("choice", "model_type", MODEL_TYPES, "llama")
  for _, key in ipairs({ "attention_bias", "mlp_bias" }) do
    check:that(key, true, not result[key] or result.model_type == "llama", "false for " .. result.model_type)
  end
  if given.sliding_window then
    take("integer", "sliding_window", 1)
    check:that("model_type", result.model_type, result.model_type == "mistral", '"mistral" for a sliding_window')
  end
  for key in pairs(common.TOKEN_KEYS) do
    result[key] = common.token(check, key, given[key], result.vocab_size)
  end
  return result
end

--- Gives the keys of Mistral and Qwen 2 the meaning that they have in transformers.
---@param source ddp.models.Source
---@param stored table<string, any>
local function read_by_type(source, stored)
  local kind = stored.model_type
  common.require_fixed(source, stored, FIXED_BY_TYPE[kind or "llama"])
  stored.max_position_embeddings = stored.max_position_embeddings or POSITIONS_BY_TYPE[kind]
  if kind == "mistral" and not stored.sliding_window then
    local is_null = json.decode(disk.read(source.subject, hub.get(source, "config.json"))).sliding_window ~= nil
    stored.sliding_window = not is_null and MISTRAL_WINDOW or nil
  elseif kind == "qwen2" then
    stored.sliding_window = nil
    for _, layer_type in ipairs(type(stored.layer_types) == "table" and stored.layer_types or {}) do
      if layer_type ~= "full_attention" then
        common.refuse(source, "layer_types", layer_type)
      end
    end
  end
end

--- Reads config.json. Since version 5, transformers writes rope_theta and rope_scaling as one table.
---@param source ddp.models.Source
---@return table<string, any>
function config.read(source)
  local stored = common.read(source, MODEL_TYPES, FIXED)
  read_by_type(source, stored)
  stored.eos_token_id = next(stored) and common.stored_stops(source, stored)
  local rope = stored.rope_scaling or stored.rope_parameters
  if type(rope) == "table" then
    stored.rope_theta = rope.rope_theta or stored.rope_theta
    rope.original_max_position_embeddings = stored.original_max_position_embeddings
      or rope.original_max_position_embeddings
  end
  stored.rope_scaling = rope
  if stored.model_type and stored.tie_word_embeddings == nil then
    stored.tie_word_embeddings = false
  end
  checked_scaling(rope, 1)
  return stored
end

---@param source ddp.models.Source
---@param given table<string, any>
---@param stored table<string, any>
---@param state table<string, ddp.Tensor>
---@return table<string, any>
function config.merge(source, given, stored, state)
  if not stored.num_attention_heads and not given.num_attention_heads then
    local message =
      "llama: %s has no config.json with num_attention_heads, and weights do not show it; pass the settings"
    errors.raise(message, source.name)
  end
  local shown, layers = {}, given.num_hidden_layers or stored.num_hidden_layers
  shown.vocab_size, shown.hidden_size = unpack(hub.shape_of(source, state, "model.embed_tokens.weight", 2))
  shown.intermediate_size = hub.shape_of(source, state, "model.layers.0.mlp.up_proj.weight", 2)[1]
  shown.num_hidden_layers = loading.count_layers(source, state, "model.layers.%d.input_layernorm.weight", layers)
  return config.complete(common.merge(config.KEYS, given, stored, shown))
end

local FRACTIONAL_ROPE_KEYS = "factor low_freq_factor high_freq_factor attention_factor beta_fast beta_slow"

--- What config.json is to hold, in the spelling that all versions of transformers read.
---@param settings table<string, any>
---@return table<string, any>
function config.entries(settings)
  local entries = { architectures = { ARCHITECTURES[settings.model_type] } }
  common.for_file(entries, settings, config.KEYS, "initializer_range rms_norm_eps rope_theta attention_dropout")
  if settings.rope_scaling then
    local keys = {}
    for key in pairs(settings.rope_scaling) do
      keys[#keys + 1] = key
    end
    entries.rope_scaling = common.for_file({}, settings.rope_scaling, keys, FRACTIONAL_ROPE_KEYS)
  end
  return entries
end

return config
