--- The base class of models that predict the next token: a body that gives hidden states, and a linear `lm_head`.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local generate = require("ddp.models.generate")
local loading = require("ddp.models.common.loading")
local saving = require("ddp.models.common.saving")

local nn = ddp.nn
local F = nn.functional

local HEAD, IGNORED = "lm_head.weight", -100

--- What differs between the families.
---@class ddp.models.Family
---@field name string of the function that makes one
---@field body string the field that holds it
---@field embedding string the body's field that holds it
---@field rename fun(name: string): string? gives our name for one in a file, or nil if that tensor is of no use
---@field config_entries fun(settings: table<string, any>): table<string, any> those of config.json

---@class ddp.models.CausalLM: ddp.nn.Module
---@field config table<string, any>
---@field family ddp.models.Family
local CausalLM = nn.Module:extend("CausalLM")

CausalLM.task_type = "CAUSAL_LM"

---@param model ddp.models.CausalLM
---@return boolean
local function is_tied(model)
  local embedding = model[model.family.body][model.family.embedding]
  return rawequal(model.lm_head.weight, embedding.weight)
end

local FORWARD = { "input_ids", "attention_mask", "position_ids", "past_key_values", "logits_to_keep" }

--- forward(input_ids, attention_mask?, position_ids?, past_key_values?, logits_to_keep = 0): for ids (N, T), the logits
--- (N, T, vocab_size) of the token after each, or after the last `logits_to_keep`. The mask is 0 at padding.
--- `past_key_values` is a table, empty at first, in which the model remembers the tokens of earlier calls.
---@param ... any
---@return ddp.Tensor
function CausalLM:forward(...)
  local ids, mask, positions, cache, kept = arguments.parse(self.family.name, FORWARD, ...)
  kept = checks(self.family.name):integer("logits_to_keep", kept, 0, 0)
  local x = self[self.family.body](ids, mask, positions, cache)
  return self.lm_head(kept > 0 and kept < x:size(2) and x:narrow(2, x:size(2) - kept + 1, kept) or x)
end

---@param rows ddp.Tensor
---@param last number
---@return ddp.Tensor
local function shifted_left(rows, last)
  return F.pad(rows:narrow(2, 2, rows:size(2) - 1), { 0, 1 }, "constant", last)
end

---@param head ddp.nn.Module
---@param x ddp.Tensor
---@param targets ddp.Tensor
---@param reduction string?
---@return ddp.Tensor
local function head_loss(head, x, targets, reduction)
  if head.class_name == "Linear" and x.dtype ~= "float16" then
    return F.linear_cross_entropy(x, head.weight, targets, head.bias, nil, reduction)
  end
  local logits = head(x)
  logits = logits.dtype == "float64" and logits or logits:float()
  return F.cross_entropy(logits:transpose(2, 3), targets, { reduction = reduction })
end

--- loss(input_ids, labels?, attention_mask?, reduction = "mean"): the cross entropy of predicting each token from those
--- before it, without holding all logits. `labels` are the ids with -100 for those that do not count, such as a prompt;
--- by default all count but padding. With `reduction = "none"`, place t has the loss of token t + 1, and the last 0.
---@param ... any
---@return ddp.Tensor
function CausalLM:loss(...)
  local check = checks("loss")
  local ids, labels, mask, reduction =
    arguments.parse("loss", { "input_ids", "labels", "attention_mask", "reduction" }, ...)
  local x = self[self.family.body](ids, mask)
  if labels ~= nil then
    local shape, wanted = check:tensor("labels", labels).shape, table.concat(ids.shape, ", ")
    check:that("the dtype of labels", labels.dtype, not labels:is_floating_point(), '"int64"')
    check:that(
      "the shape of labels",
      shape,
      table.concat(shape, ", ") == wanted,
      "that of input_ids, {" .. wanted .. "}"
    )
  end
  local targets = shifted_left(labels or ids, IGNORED):to(x.device)
  if mask and not labels then
    local is_token = mask:ne(0):to(x.device)
    targets = targets:masked_fill(is_token:logical_and(shifted_left(is_token, 0)):logical_not(), IGNORED)
  end
  if x.dtype == "bfloat16" then
    -- So the loss is float32.
    return (ddp.autocast("bfloat16", head_loss, self.lm_head, x, targets, reduction))
  end
  return (head_loss(self.lm_head, x, targets, reduction))
end

--- generate(input_ids, max_new_tokens = 20, do_sample?, temperature = 1, top_k = 50, top_p = 1, attention_mask?,
--- eos_token_id?, pad_token_id?, use_cache = true, repetition_penalty = 1): ddp.models.generate with this model.
---@param ... any
---@return ddp.Tensor
function CausalLM:generate(...)
  return (generate(self, ...))
end

--- load_state_dict(state, strict = true, assign = false): as any module's, and it takes Hugging Face's files as they
--- are: with or without the body's prefix, with stored masks and frequencies, and without the tied head.
---@param state table<string, ddp.Tensor>
---@param ... any
---@return string[] missing
---@return string[] unexpected
function CausalLM:load_state_dict(state, ...)
  if type(state) == "table" and not nn.is_module(state) then
    state = loading.renamed(state, self.family.rename)
    if is_tied(self) then
      local name = ("%s.%s.weight"):format(self.family.body, self.family.embedding)
      local embedding, head = state[name], state[HEAD]
      -- NaN differs from itself, but is no sign of a separate head.
      if ddp.is_tensor(embedding) and ddp.is_tensor(head) and not rawequal(head, embedding) then
        if not head:equal(embedding) and not embedding:isnan():any():item() then
          local advice = "make the model with tie_word_embeddings = false"
          errors.raise("load_state_dict: %s differs from %s, which it is tied to; %s", HEAD, name, advice)
        end
      end
      state[name], state[HEAD] = embedding or head, head or embedding
    end
  end
  local missing, unexpected = CausalLM.super.load_state_dict(self, state, ...)
  return missing, unexpected
end

--- Writes config.json and model.safetensors, for `pretrained` here and from_pretrained in Python. Of the ranks that
--- call it, one writes; all must call it if the model is sharded.
---@param folder string
function CausalLM:save_pretrained(folder)
  local state, entries = self:state_dict(), self.family.config_entries(self.config)
  entries.dtype = self[self.family.body][self.family.embedding].weight.dtype
  entries.tie_word_embeddings = is_tied(self)
  state[HEAD] = not entries.tie_word_embeddings and state[HEAD] or nil
  saving.write_model(folder, state, entries)
end

return CausalLM
