--- GPT-2 with its language-model head, whose weights and config.json are those of Hugging Face's GPT2LMHeadModel.
local Transformer = require("ddp.models.gpt2.layers")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local config = require("ddp.models.gpt2.config")
local ddp = require("ddp")
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local generate = require("ddp.models.gpt2.generation")
local hub = require("ddp.models.hub")
local keywords = require("ddp.internal.keywords")
local random = require("ddp.internal.random")

local nn = ddp.nn

local EMBEDDING, HEAD = "transformer.wte.weight", "lm_head.weight"
local BODY = { wte = true, wpe = true, h = true, ln_f = true }

--- Files come with or without "transformer.", and older ones hold each layer's causal mask.
---@param state table<any, any>
---@return table<any, any>
local function with_own_names(state)
  local renamed = {}
  for key, value in pairs(state) do
    local name = tostring(key):gsub("^module%.", "")
    name = BODY[name:match("^[^.]*")] and "transformer." .. name or name
    if not (name:find("%.attn%.bias$") or name:find("%.attn%.masked_bias$")) then
      renamed[state[name] == nil and name or key] = value
    end
  end
  return renamed
end

---@class ddp.models.GPT2: ddp.nn.Module
---@field config table<string, any>
local GPT2 = nn.Module:extend("GPT2LMHeadModel")

---@param settings table<string, any>
function GPT2:init(settings)
  self.config = settings
  self.transformer = Transformer(settings)
  -- Made empty, so as not to draw the largest matrix only to drop it.
  self.lm_head = nn.Linear(settings.n_embd, 0, false)
  self.lm_head.out_features = settings.vocab_size
  self.lm_head.weight = settings.tie_word_embeddings and self.transformer.wte.weight
    or nn.Parameter(ddp.empty(settings.vocab_size, settings.n_embd))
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

local FORWARD = { "input_ids", "attention_mask", "position_ids", "past_key_values", "logits_to_keep" }

--- forward(input_ids, attention_mask?, position_ids?, past_key_values?, logits_to_keep = 0): for ids (N, T), the logits
--- (N, T, vocab_size) of the token after each, or after the last `logits_to_keep`. The mask is 0 at padding.
--- `past_key_values` is a table, empty at first, in which the model remembers the tokens of earlier calls.
---@param ... any
---@return ddp.Tensor
function GPT2:forward(...)
  local ids, mask, positions, cache, kept = arguments.parse("gpt2", FORWARD, ...)
  kept = checks("gpt2"):integer("logits_to_keep", kept, 0, 0)
  local x = self.transformer(ids, mask, positions, cache)
  return self.lm_head(kept > 0 and kept < x:size(2) and x:narrow(2, x:size(2) - kept + 1, kept) or x)
end

local GENERATE = { "input_ids", "max_new_tokens", "do_sample", "temperature", "top_k", "top_p", "attention_mask" }
table.move({ "eos_token_id", "pad_token_id", "use_cache" }, 1, 3, #GENERATE + 1, GENERATE)

--- generate(input_ids, max_new_tokens = 20, do_sample?, temperature = 1, top_k = 50, top_p = 1, attention_mask?,
--- eos_token_id?, pad_token_id?, use_cache = true): the ids, (T) or (N, T), followed by new ones. It takes the best
--- token, or samples if `do_sample`, `temperature`, `top_k` or `top_p` is given. Dropout is off meanwhile.
---@param ... any
---@return ddp.Tensor
function GPT2:generate(...)
  return (generate(self, keywords("generate", GENERATE, ...)))
end

--- load_state_dict(state, strict = true): as any module's, and it takes Hugging Face's files as they are: with or
--- without "transformer.", with stored masks, and without the tied head.
---@param state table<string, ddp.Tensor>
---@param ... any
---@return string[] missing
---@return string[] unexpected
function GPT2:load_state_dict(state, ...)
  if type(state) == "table" and not state.class_name then
    state = with_own_names(state)
    if rawequal(self.lm_head.weight, self.transformer.wte.weight) then
      local embedding, head = state[EMBEDDING], state[HEAD]
      -- NaN differs from itself, but is no sign of a separate head.
      if ddp.is_tensor(embedding) and ddp.is_tensor(head) and not head:equal(embedding) then
        if not embedding:isnan():any():item() then
          local advice = "make the model with tie_word_embeddings = false"
          errors.raise("load_state_dict: %s differs from %s, which it is tied to; %s", HEAD, EMBEDDING, advice)
        end
      end
      state[EMBEDDING], state[HEAD] = embedding or head, head or embedding
    end
  end
  local missing, unexpected = GPT2.super.load_state_dict(self, state, ...)
  return missing, unexpected
end

--- Writes config.json and model.safetensors, for `pretrained` here and from_pretrained in Python. Call it on one rank.
---@param folder string
function GPT2:save_pretrained(folder)
  checks("save_pretrained"):that("folder", folder, type(folder) == "string" and folder:find("^%Z+$"), "a path")
  local state, problem = self:state_dict(), disk.make_folder(folder)
  if not problem then
    local settings = setmetatable({}, { __index = self.config })
    settings.tie_word_embeddings = rawequal(self.lm_head.weight, self.transformer.wte.weight)
    state[HEAD] = not settings.tie_word_embeddings and state[HEAD] or nil
    ddp.save(folder .. "/model.safetensors", state, { metadata = { format = "pt" } })
    problem = disk.write(folder .. "/config.json", config.text(settings))
  end
  if problem then
    errors.raise("save_pretrained: %s", problem)
  end
end

---@param source ddp.models.Source
---@param given table<string, any>
---@return ddp.models.GPT2
local function from_source(source, given)
  local stored = config.read(source)
  local state = with_own_names(hub.weights(source))
  local model = GPT2(config.merge(source, given, stored, state))
  if given.tie_word_embeddings == false then
    state[HEAD] = state[HEAD] or state[EMBEDDING]
  end
  model:load_state_dict(state)
  return model:eval()
end

---@param given table<string, any>
---@return ddp.models.GPT2
local function untrained(given)
  local model = GPT2(config.complete(given))
  model:reset_parameters()
  return model
end

local OPTIONS = { "pretrained", unpack(config.KEYS) }

--- gpt2(pretrained?, vocab_size = 50257, n_positions = 1024, n_embd = 768, n_layer = 12, n_head = 12, n_inner?,
--- activation_function = "gelu_new", resid_pdrop = 0.1, embd_pdrop = 0.1, attn_pdrop = 0.1, layer_norm_epsilon = 1e-5,
--- initializer_range = 0.02, scale_attn_weights = true, scale_attn_by_inverse_layer_idx = false,
--- tie_word_embeddings = true, bos_token_id?, eos_token_id?, pad_token_id?): GPT-2, with Hugging Face's weight names.
--- `pretrained` is a name on huggingface.co, a folder, a file, or true for "openai-community/gpt2". Its config.json
--- then gives the defaults, and the model comes in eval mode; also with false, for ranks that get rank 0's weights.
---@param ... any
---@return ddp.models.GPT2
return function(...)
  local given = keywords("gpt2", OPTIONS, ...)
  -- With `pretrained = rank == 0 and name`, the ranks must be left with one random stream, and dropout off on all.
  if given.pretrained then
    local name = given.pretrained == true and "openai-community/gpt2" or given.pretrained
    return (random.aside(ddp.scope, from_source, hub.source("gpt2", name), given))
  elseif given.pretrained == false then
    return (random.aside(untrained, given):eval())
  end
  return (untrained(given))
end
