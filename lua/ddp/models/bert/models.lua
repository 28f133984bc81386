--- Hugging Face's BertModel and BertForSequenceClassification.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local config = require("ddp.models.bert.config")
local errors = require("ddp.internal.errors")
local initialize = require("ddp.models.common.initialization")
local layers = require("ddp.models.bert.layers")
local nn = require("ddp").nn
local saving = require("ddp.models.common.saving")

---@class ddp.models.Bert: ddp.nn.Module
---@field config table<string, any>
local Bert = nn.Module:extend("BertModel")

Bert.lora_targets, Bert.task_type = { "query", "value" }, "FEATURE_EXTRACTION"

---@param settings table<string, any>
---@param has_pooler boolean?
function Bert:init(settings, has_pooler)
  self.config = settings
  self.embeddings = layers.Embeddings(settings)
  self.encoder = layers.Encoder(settings)
  self.pooler = has_pooler ~= false and layers.Pooler(settings) or nil
end

local FORWARD = { "input_ids", "attention_mask", "token_type_ids" }

--- forward(input_ids, attention_mask?, token_type_ids?): for ids (N, T), the last hidden states (N, T, hidden_size);
--- or the logits (N, num_labels) of a model that was made with `num_labels`. The mask is 0 at padding, and the types
--- count from 1.
---@param ... any
---@return ddp.Tensor
function Bert:forward(...)
  local check, inputs = checks("bert"), { arguments.parse("bert", FORWARD, ...) }
  local shape, most = check:tensor("input_ids", inputs[1]).shape, self.config.max_position_embeddings
  check:that("the shape of input_ids", shape, #shape == 2 and shape[2] > 0, "{sequences, tokens}, with tokens")
  if shape[2] > most then
    errors.raise("bert: a sequence has %d tokens, but max_position_embeddings is %d; give it fewer", shape[2], most)
  end
  local wanted = table.concat(shape, ", ")
  for position = 2, #FORWARD do
    local other = inputs[position] ~= nil and check:tensor(FORWARD[position], inputs[position]).shape or shape
    check:that("the shape of " .. FORWARD[position], other, table.concat(other, ", ") == wanted, "{" .. wanted .. "}")
  end
  return self.encoder(self.embeddings(inputs[1], inputs[3]), inputs[2])
end

--- Draws all weights anew.
function Bert:reset_parameters()
  initialize(self, self.config.initializer_range)
end

--- Writes config.json and model.safetensors, for `pretrained` here and from_pretrained in Python. Of the ranks that
--- call it, one writes; all must call it if the model is sharded.
---@param folder string
function Bert:save_pretrained(folder)
  local entries = config.entries(self.config, self.bert and "BertForSequenceClassification" or "BertModel")
  entries.dtype = self:parameters()[1].dtype
  saving.write_model(folder, self:state_dict(), entries)
end

---@class ddp.models.BertClassifier: ddp.models.Bert
local Classifier = Bert:extend("BertForSequenceClassification")

Classifier.task_type, Classifier.lora_modules_to_save = "SEQ_CLS", { "classifier" }

---@param settings table<string, any>
function Classifier:init(settings)
  self.config = settings
  self.bert = Bert(settings)
  self.dropout = nn.Dropout(settings.classifier_dropout)
  self.classifier = nn.Linear(settings.hidden_size, settings.num_labels)
end

--- forward(input_ids, attention_mask?, token_type_ids?): the logits (N, num_labels) of each text.
---@param ... any
---@return ddp.Tensor
function Classifier:forward(...)
  return self.classifier(self.dropout(self.bert.pooler(self.bert(...))))
end

return { Bert = Bert, Classifier = Classifier }
