--- Llama with its language-model head, whose weights and config.json are those of Hugging Face's LlamaForCausalLM.
local Body = require("ddp.models.llama.layers")
local CausalLM = require("ddp.models.common.causal")
local config = require("ddp.models.llama.config")
local initialize = require("ddp.models.common.initialization")
local keywords = require("ddp.internal.keywords")
local make = require("ddp.models.common.causal_loading")
local nn = require("ddp").nn
local saving = require("ddp.models.common.saving")

local IN_BODY = { embed_tokens = true, layers = true, norm = true }

--- Files come with or without "model.", and older ones hold each layer's frequencies.
---@param name string
---@return string?
local function rename(name)
  if name:find("rotary_emb%.inv_freq$") then
    return nil
  end
  return IN_BODY[name:match("^[^.]*")] and "model." .. name or name
end

---@class ddp.models.Llama: ddp.models.CausalLM
local Llama = CausalLM:extend("LlamaForCausalLM")

Llama.family =
  { name = "llama", body = "model", embedding = "embed_tokens", rename = rename, config_entries = config.entries }
Llama.lora_targets = { "q_proj", "v_proj" }

---@param settings table<string, any>
function Llama:init(settings)
  self.config = settings
  self.model = Body(settings)
  self.lm_head = nn.Linear(settings.hidden_size, settings.vocab_size, false)
  if settings.tie_word_embeddings then
    self.lm_head.weight = self.model.embed_tokens.weight
  end
end

--- Draws all weights anew.
function Llama:reset_parameters()
  initialize(self, self.config.initializer_range)
end

--- Writes config.json and model.safetensors, and sets the eos_token_id of a generation_config.json in that folder. Of
--- the ranks that call it, one writes; all must call it if the model is sharded.
---@param folder string
function Llama:save_pretrained(folder)
  CausalLM.save_pretrained(self, folder)
  saving.update_stops(folder, config.entries(self.config).eos_token_id)
end

--- From now on, training keeps only each layer's input, and backward computes the rest again.
function Llama:gradient_checkpointing_enable()
  self.model.gradient_checkpointing = true
end

--- Undoes gradient_checkpointing_enable.
function Llama:gradient_checkpointing_disable()
  self.model.gradient_checkpointing = false
end

local OPTIONS = { "pretrained", unpack(config.KEYS) }
table.move({ "dtype", "device" }, 1, 2, #OPTIONS + 1, OPTIONS)

--- llama(pretrained?, vocab_size = 32000, hidden_size = 4096, intermediate_size = 11008, num_hidden_layers = 32,
--- num_attention_heads = 32, num_key_value_heads?, head_dim?, hidden_act = "silu", max_position_embeddings = 2048,
--- initializer_range = 0.02, rms_norm_eps = 1e-6, tie_word_embeddings = false, rope_theta = 10000, rope_scaling?,
--- attention_bias = false, attention_dropout = 0, mlp_bias = false, bos_token_id?, eos_token_id?, pad_token_id?,
--- model_type = "llama", sliding_window?, dtype = "float32", device?): Llama and its kin, such as SmolLM2, Mistral and
--- Qwen 2, with Hugging Face's weight names. `pretrained` is a name on huggingface.co, a folder or a file. Its
--- config.json then gives the defaults, and the model is in eval mode.
---@param ... any
---@return ddp.models.Llama
return function(...)
  return (make(Llama, config, keywords("llama", OPTIONS, ...)))
end
