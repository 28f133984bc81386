--- GPT-2's settings, under Hugging Face's keys. Token ids count from 1 here, and from 0 in config.json.
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local hub = require("ddp.models.hub")
local json = require("ddp.json")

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

local ACTIVATIONS = { "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu", "relu", "silu", "swish", "tanh" }
local TOKEN_KEYS = { bos_token_id = true, eos_token_id = true, pad_token_id = true }
local GPT2_VOCABULARY = 50257

--- Weights do not show the number of heads, but the published sizes have these.
local HEADS_BY_WIDTH = { [768] = 12, [1024] = 16, [1280] = 20, [1600] = 25 }

---@param check ddp.Checks
---@param name string
---@param id any
---@param vocabulary integer
---@return integer?
function config.token(check, name, id, vocabulary)
  local is_id = type(id) == "number" and id % 1 == 0 and id >= 1 and id <= vocabulary
  return check:that(name, id, not id or is_id, ("a token id from 1 to %d, or false"):format(vocabulary)) or nil
end

--- Checks the settings, and adds the defaults, which are those of the smallest GPT-2.
---@param given table<string, any>
---@return table<string, any>
function config.complete(given)
  local check, result = checks("gpt2"), {}
  local function take(kind, key, ...)
    result[key] = check[kind](check, key, given[key], ...)
  end
  take("integer", "vocab_size", 1, GPT2_VOCABULARY)
  take("integer", "n_positions", 1, 1024)
  take("integer", "n_embd", 1, 768)
  take("integer", "n_layer", 1, 12)
  take("integer", "n_head", 1, 12)
  check:that("n_head", result.n_head, result.n_embd % result.n_head == 0, "a divisor of n_embd, " .. result.n_embd)
  take("integer", "n_inner", 1, 4 * result.n_embd)
  take("choice", "activation_function", ACTIVATIONS, "gelu_new")
  take("number", "resid_pdrop", 0, 1, 0.1)
  take("number", "embd_pdrop", 0, 1, 0.1)
  take("number", "attn_pdrop", 0, 1, 0.1)
  take("number", "layer_norm_epsilon", 0, math.huge, 1e-5)
  take("number", "initializer_range", 0, math.huge, 0.02)
  take("boolean", "scale_attn_weights", true)
  take("boolean", "scale_attn_by_inverse_layer_idx", false)
  take("boolean", "tie_word_embeddings", true)
  for key in pairs(TOKEN_KEYS) do
    local is_end_of_text = given[key] == nil and key ~= "pad_token_id" and result.vocab_size == GPT2_VOCABULARY
    result[key] = config.token(check, key, is_end_of_text and GPT2_VOCABULARY or given[key], result.vocab_size)
  end
  return result
end

--- Reads config.json, before any weights are fetched.
---@param source ddp.models.Source
---@return table<string, any>
function config.read(source)
  local stored = hub.config(source)
  local kind = stored.add_cross_attention and "cross-attention" or stored.model_type or stored.architecture or "gpt2"
  if kind ~= "gpt2" and not source.file then
    errors.raise("gpt2: the config.json of %s describes %s, not GPT-2", source.name, tostring(kind))
  end
  return kind == "gpt2" and stored or {}
end

---@param source ddp.models.Source
---@param state table<string, ddp.Tensor>
---@return table<string, any>
local function shown_by_weights(source, state)
  local shown, head = { n_layer = 0 }, state["lm_head.weight"]
  local embedding = head and not state["transformer.wte.weight"] and "lm_head.weight" or "transformer.wte.weight"
  shown.vocab_size, shown.n_embd = unpack(hub.shape_of(source, state, embedding, 2))
  shown.n_positions = hub.shape_of(source, state, "transformer.wpe.weight", 2)[1]
  shown.n_inner = hub.shape_of(source, state, "transformer.h.0.mlp.c_fc.weight", 2)[2]
  shown.n_head = HEADS_BY_WIDTH[shown.n_embd]
  shown.tie_word_embeddings = not head or head:equal(state[embedding])
  while state[("transformer.h.%d.ln_1.weight"):format(shown.n_layer)] do
    shown.n_layer = shown.n_layer + 1
  end
  return shown
end

--- Each setting comes from the user, or else from config.json, or else from the weights.
---@param source ddp.models.Source
---@param given table<string, any>
---@param stored table<string, any>
---@param state table<string, ddp.Tensor>
---@return table<string, any>
function config.merge(source, given, stored, state)
  local merged = shown_by_weights(source, state)
  for _, key in ipairs(config.KEYS) do
    local value = stored[key]
    if TOKEN_KEYS[key] and value ~= nil then
      -- Small models are often saved with GPT-2's own ids, which they do not have.
      value = type(value) == "number" and value >= 0 and value < merged.vocab_size and value + 1
    end
    if given[key] ~= nil then
      merged[key] = given[key]
    elseif value ~= nil then
      merged[key] = value
    end
  end
  if merged.n_head == nil then
    errors.raise("gpt2: %s has no config.json with n_head, and weights do not show it; pass n_head", source.name)
  end
  return config.complete(merged)
end

--- The text of config.json.
---@param settings table<string, any>
---@return string
function config.text(settings)
  local stored = { architectures = { "GPT2LMHeadModel" }, model_type = "gpt2" }
  for _, key in ipairs(config.KEYS) do
    local value = settings[key]
    if TOKEN_KEYS[key] then
      value = value and value - 1 or nil
    elseif key:find("pdrop$") or key == "layer_norm_epsilon" or key == "initializer_range" then
      value = ffi.new("double", value) -- Python tells 0 from 0.0.
    end
    stored[key] = type(value) == "nil" and json.null or value
  end
  return json.encode(stored, { indent = 2 }) .. "\n"
end

return config
