--- Makes the text of a tokenizer.json from the files that came before it: GPT-2's vocab.json and merges.txt, or BERT's
--- vocab.txt. Those do not say how text is cut, so the tokenizer's class must be one of these two.
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")
local json = require("ddp.json")

local older_files = {}

local END_OF_TEXT = "<|endoftext|>"

---@param source ddp.models.Source
---@param config table
---@param kinds table<string, boolean> names of classes and of model types
local function require_kind(source, config, kinds)
  local model_config = hub.find(source, "config.json")
  local kind = type(config.tokenizer_class) == "string" and config.tokenizer_class
    or model_config and disk.read_json(source.subject, model_config).model_type
  if kind and not kinds[tostring(kind):lower():gsub("fast$", ""):gsub("tokenizer$", "")] then
    local message =
      "%s: %s has no tokenizer.json, and its older files do not say how %s cuts text; save it with transformers"
    errors.raise(message, source.subject, source.name, tostring(kind))
  end
end

---@param source ddp.models.Source
---@param vocab table<string, integer>
---@param special string[]
---@return table[]
local function added_tokens(source, vocab, special)
  local path, tokens = hub.find(source, "added_tokens.json"), json.array()
  local ids, is_special = path and disk.read_json(source.subject, path) or {}, {}
  for _, content in ipairs(special) do
    ids[content], is_special[content] = ids[content] or vocab[content], true
  end
  for content, id in next, ids do
    if type(id) ~= "number" then
      errors.raise("%s: in %s, the id of %s is no number", source.subject, source.name, content)
    end
    local token = { id = id, content = content, special = is_special[content] or false }
    token.normalized, token.single_word, token.lstrip, token.rstrip = not token.special, false, false, false
    tokens[#tokens + 1] = token
  end
  table.sort(tokens, function(a, b)
    return a.id < b.id
  end)
  return tokens
end

--- The post-processor that puts the first token before each text, as OPT's config asks, or the last one after it.
---@param source ddp.models.Source
---@param config table
---@param vocab table<string, integer>
---@param added table[]
---@return table?
local function template(source, config, vocab, added)
  local tokens = {}
  for _, name in ipairs({ "bos_token", "eos_token" }) do
    if config["add_" .. name] == true then
      local content = type(config[name]) == "table" and config[name].content or config[name] or END_OF_TEXT
      local id = vocab[content]
      for _, token in ipairs(added) do
        id = token.content == content and token.id or id
      end
      if not id then
        errors.raise("%s: %s sets add_%s, but its vocabulary lacks that token", source.subject, source.name, name)
      end
      tokens[name] = { id = name, ids = { id }, tokens = { content } }
    end
  end
  local function append(items, text, type_id)
    items[#items + 1] = tokens.bos_token and { SpecialToken = { id = "bos_token", type_id = type_id } }
    items[#items + 1] = { Sequence = { id = text, type_id = type_id } }
    items[#items + 1] = tokens.eos_token and { SpecialToken = { id = "eos_token", type_id = type_id } }
    return items
  end
  local single, pair = append({}, "A", 0), append(append({}, "A", 0), "B", 1)
  return next(tokens) and { type = "TemplateProcessing", single = single, pair = pair, special_tokens = tokens }
end

---@param source ddp.models.Source
---@param config table
---@return string
function older_files.gpt2(source, config)
  require_kind(source, config, { gpt2 = true, gpt_neo = true, gptj = true })
  local vocab, merges = disk.read_json(source.subject, hub.get(source, "vocab.json")), json.array()
  for line in disk.read(source.subject, hub.get(source, "merges.txt")):gsub("^#version[^\n]*", ""):gmatch("[^\r\n]+") do
    merges[#merges + 1] = line
  end
  local byte_level = { type = "ByteLevel", add_prefix_space = config.add_prefix_space == true, trim_offsets = true }
  local added = added_tokens(source, vocab, { END_OF_TEXT })
  return json.encode({
    version = "1.0",
    added_tokens = added,
    pre_tokenizer = byte_level,
    post_processor = template(source, config, vocab, added),
    decoder = byte_level,
    model = { type = "BPE", vocab = vocab, merges = merges },
  })
end

---@param source ddp.models.Source
---@param config table
---@return string
function older_files.bert(source, config)
  require_kind(source, config, { bert = true, distilbert = true, electra = true })
  local vocab, count = {}, 0
  local text = disk.read(source.subject, hub.get(source, "vocab.txt")):gsub("^\239\187\191", ""):gsub("[^\n]$", "%0\n")
  for token in text:gmatch("([^\n]*)\n") do
    vocab[token:gsub("\r$", "")], count = count, count + 1
  end
  if not (vocab["[CLS]"] and vocab["[SEP]"]) then
    errors.raise("%s: the vocab.txt of %s lacks BERT's [CLS] and [SEP]", source.subject, source.name)
  end
  return json.encode({
    version = "1.0",
    added_tokens = added_tokens(source, vocab, { "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]" }),
    normalizer = {
      type = "BertNormalizer",
      clean_text = true,
      handle_chinese_chars = config.tokenize_chinese_chars ~= false,
      strip_accents = config.strip_accents,
      lowercase = config.do_lower_case ~= false,
    },
    pre_tokenizer = { type = "BertPreTokenizer" },
    post_processor = { type = "BertProcessing", cls = { "[CLS]", vocab["[CLS]"] }, sep = { "[SEP]", vocab["[SEP]"] } },
    decoder = { type = "WordPiece", prefix = "##", cleanup = true },
    model = {
      type = "WordPiece",
      vocab = vocab,
      unk_token = "[UNK]",
      continuing_subword_prefix = "##",
      max_input_chars_per_word = 100,
    },
  })
end

return older_files
