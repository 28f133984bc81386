--- GPT-2 with its language-model head, whose weights and config.json are those of Hugging Face's GPT2LMHeadModel.
local CausalLM = require("ddp.models.common.causal")
local Transformer = require("ddp.models.gpt2.layers")
local config = require("ddp.models.gpt2.config")
local keywords = require("ddp.internal.keywords")
local make = require("ddp.models.common.causal_loading")
local nn = require("ddp").nn

local IN_BODY = { wte = true, wpe = true, h = true, ln_f = true }

--- Files come with or without "transformer.", and older ones hold each layer's causal mask.
---@param name string
---@return string?
local function rename(name)
  if name:find("%.attn%.bias$") or name:find("%.attn%.masked_bias$") then
    return nil
  end
  return IN_BODY[name:match("^[^.]*")] and "transformer." .. name or name
end

---@class ddp.models.GPT2: ddp.models.CausalLM
local GPT2 = CausalLM:extend("GPT2LMHeadModel")

GPT2.family =
  { name = "gpt2", body = "transformer", embedding = "wte", rename = rename, config_entries = config.entries }
GPT2.lora_targets = { "c_attn" }

---@param settings table<string, any>
function GPT2:init(settings)
  self.config = settings
  self.transformer = Transformer(settings)
  self.lm_head = nn.Linear(settings.n_embd, settings.vocab_size, false)
  if settings.tie_word_embeddings then
    self.lm_head.weight = self.transformer.wte.weight
  end
end

--- Draws all weights anew, as GPT-2 does.
function GPT2:reset_parameters()
  local body = self.transformer
  for _, layer in ipairs({ body.wte, body.wpe, not self.config.tie_word_embeddings and self.lm_head or nil }) do
    nn.init.normal_(layer.weight, 0, self.config.initializer_range)
  end
  body.h:reset_parameters()
  body.ln_f:reset_parameters()
end

local OPTIONS = { "pretrained", unpack(config.KEYS) }
table.move({ "dtype", "device" }, 1, 2, #OPTIONS + 1, OPTIONS)

--- gpt2(pretrained?, vocab_size = 50257, n_positions = 1024, n_embd = 768, n_layer = 12, n_head = 12, n_inner?,
--- activation_function = "gelu_new", resid_pdrop = 0.1, embd_pdrop = 0.1, attn_pdrop = 0.1, layer_norm_epsilon = 1e-5,
--- initializer_range = 0.02, scale_attn_weights = true, scale_attn_by_inverse_layer_idx = false,
--- tie_word_embeddings = true, bos_token_id?, eos_token_id?, pad_token_id?, dtype = "float32", device?): GPT-2, with
--- Hugging Face's weight names. `pretrained` is a name on huggingface.co, a folder, a file, or true for
--- "openai-community/gpt2". Its config.json then gives the defaults, and the model comes in eval mode; also with false,
--- for ranks that get rank 0's weights.
---@param ... any
---@return ddp.models.GPT2
return function(...)
  local given = keywords("gpt2", OPTIONS, ...)
  given.pretrained = given.pretrained == true and "openai-community/gpt2" or given.pretrained
  return (make(GPT2, config, given))
end
