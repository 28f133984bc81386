--- Makes BERT, as an encoder or a classifier of texts, from any of its files.
local config = require("ddp.models.bert.config")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")
local initialize = require("ddp.models.common.initialization")
local keywords = require("ddp.internal.keywords")
local loading = require("ddp.models.common.loading")
local models = require("ddp.models.bert.models")

local IN_BODY = { embeddings = true, encoder = true, pooler = true }
local NORM_PARAMETERS = { gamma = "LayerNorm.weight", beta = "LayerNorm.bias" }

--- The encoder's names lose "bert.", and the oldest files call a norm's parameters gamma and beta. Of the heads, only a
--- classifier is kept.
---@param name string
---@return string?
local function rename(name)
  name = name:gsub("^bert%.", ""):gsub("LayerNorm%.(%a+)$", NORM_PARAMETERS)
  local part = name:match("^[^.]*")
  return (IN_BODY[part] or part == "classifier") and not name:find("^embeddings%.[%a_]+_ids$") and name or nil
end

--- Whether the file's classifier is the one that was asked for.
---@param source ddp.models.Source
---@param stored table<string, any>
---@param state table<string, ddp.Tensor>
---@param classes integer?
---@return boolean
local function keeps_head(source, stored, state, classes)
  local head = state["classifier.weight"]
  if not head or head.shape[1] ~= classes then
    return false
  end
  local kind = type(stored.architectures) == "table" and stored.architectures[1]
  if kind == "BertForTokenClassification" or kind == "BertForMultipleChoice" then
    local message = "bert: the classifier of %s is that of %s, which is not supported; leave out num_labels"
    errors.raise(message, source.name, kind)
  end
  return true
end

---@param source ddp.models.Source
---@param given table<string, any>
---@return ddp.models.Bert model
---@return ddp.nn.Module[] unset the parts that the file has no weights for
local function from_source(source, given)
  local stored, classes = config.read(source), config.label_count(given)
  local state = loading.renamed(hub.weights(source), rename)
  local has_head, has_pooler = keeps_head(source, stored, state, classes), state["pooler.dense.weight"] ~= nil
  given.id2label = given.id2label or has_head and config.label_names(stored, classes or 0) or nil
  local settings = config.merge(source, given, stored, state)
  local model = loading.outline("bert", classes and models.Classifier or models.Bert, settings, given, has_pooler)
  state = loading.renamed(state, function(name)
    if name:find("^classifier%.") then
      return has_head and name or nil
    end
    return classes and "bert." .. name or name
  end)
  local wanted, unset = model:state_dict(), {}
  for name, is_stored in pairs(classes and { classifier = has_head, ["bert.pooler.dense"] = has_pooler } or {}) do
    if not is_stored then
      wanted[name .. ".weight"], wanted[name .. ".bias"] = nil, nil
      table.insert(unset, name == "classifier" and #unset + 1 or 1, model:get_submodule(name))
    end
  end
  loading.require_fit(source, state, wanted)
  loading.allocate(model, given):load_state_dict(state, false)
  model.name_or_path = source.name
  return model:eval(), unset
end

local OPTIONS = { "pretrained", "num_labels", "id2label", unpack(config.KEYS) }
table.move({ "dtype", "device" }, 1, 2, #OPTIONS + 1, OPTIONS)

--- bert(pretrained?, num_labels?, id2label?, vocab_size = 30522, hidden_size = 768, num_hidden_layers = 12,
--- num_attention_heads = 12, intermediate_size = 3072, hidden_act = "gelu", hidden_dropout_prob = 0.1,
--- attention_probs_dropout_prob = 0.1, max_position_embeddings = 512, type_vocab_size = 2, initializer_range = 0.02,
--- layer_norm_eps = 1e-12, pad_token_id = 1, classifier_dropout?, dtype = "float32", device?): BERT, with Hugging
--- Face's weight names. With `num_labels`, or a list `id2label` of their names, it classifies texts. `pretrained` is a
--- name on huggingface.co, a folder or a file. Its config.json then gives the defaults, and the model is in eval mode.
--- The classifier is new, unless the file has one of that size.
---@param ... any
---@return ddp.models.Bert
return function(...)
  local given = keywords("bert", OPTIONS, ...)
  if given.pretrained then
    local model, unset = ddp.scope(from_source, hub.source("bert", given.pretrained), given)
    for _, part in ipairs(unset) do
      initialize(part, model.config.initializer_range)
    end
    return model
  end
  local settings = config.complete(given)
  local model = loading.outline("bert", settings.num_labels and models.Classifier or models.Bert, settings, given)
  loading.allocate(model, given):reset_parameters()
  return model
end
