--- Hugging Face's tokenizers, byte-level BPE and WordPiece, with the methods that transformers gives them.
local arguments = require("ddp.internal.arguments")
local build_pipeline = require("ddp.models.tokenizer.pipeline")
local checks = require("ddp.internal.checks")
local decoders = require("ddp.models.tokenizer.decoders")
local encoding = require("ddp.models.tokenizer.encoding")
local errors = require("ddp.internal.errors")
local files = require("ddp.models.tokenizer.files")
local handle = require("ddp.internal.handle")
local json = require("ddp.json")
local keywords = require("ddp.internal.keywords")
local new_reader = require("ddp.models.tokenizer.reader")
local special_tokens = require("ddp.models.tokenizer.special_tokens")

--- A config gives a far larger model_max_length to say that there is none.
local LONGEST = 2 ^ 40
local END_OF_TEXT = "<|endoftext|>"

--- Turns text into token ids, which count from 1, and back.
---@class ddp.models.Tokenizer
---@field vocab_size integer
---@field model_max_length integer?
---@field add_special_tokens boolean the default of that option
---@field padding_side string
---@field truncation_side string
---@field eos_token string?
---@field eos_token_id integer?
---@field pad_token string?
---@field pad_token_id integer?
---@field sep_token string?
---@field package pipeline ddp.models.Pipeline
---@field package files ddp.models.TokenizerFiles
---@field package special table<string, string> by name
---@overload fun(text: string|string[], options: table?): table<string, any>
local Tokenizer = {}

--- The special token that each of the fields such as eos_token and eos_token_id stands for.
local SPECIAL_FIELDS = {}
for _, name in ipairs(special_tokens.NAMES) do
  SPECIAL_FIELDS[name], SPECIAL_FIELDS[name .. "_id"] = name, name
end

---@param key any
---@return any
function Tokenizer:__index(key)
  local name = SPECIAL_FIELDS[key]
  if not name then
    return Tokenizer[key]
  end
  local token = self.special[name]
  return key == name and token or token and self.pipeline.id_of(token)
end

---@param key any
---@param value any
function Tokenizer:__newindex(key, value)
  local name = SPECIAL_FIELDS[key]
  if not name then
    rawset(self, key, value)
    return
  end
  local token = self.pipeline.token_of(key == name and self.pipeline.id_of(value) or key ~= name and value)
  checks("tokenizer"):that(key, value, token or value == nil, "in the vocabulary")
  self.special[name] = token
end

---@return string
function Tokenizer:__tostring()
  return ("Tokenizer(%s, vocab_size = %d)"):format(self.pipeline.kind, self.vocab_size)
end

---@param self any
---@param method string
---@return ddp.models.Pipeline
local function pipeline_of(self, method)
  if getmetatable(self) ~= Tokenizer then
    errors.raise("%s is a method: call it with a colon, as in tokenizer:%s(...)", method, method)
  end
  return self.pipeline
end

local ENCODE = { "add_special_tokens", "text_pair", "truncation", "max_length" }
local CALL = { "text_pair", "add_special_tokens", "padding", "truncation", "max_length" }
table.move({ "pad_to_multiple_of", "padding_side", "return_tensors" }, 1, 3, #CALL + 1, CALL)

--- encode(text, add_special_tokens = true, text_pair?, truncation?, max_length?): the ids of a text, as a list. An
--- added token in it, such as "<|endoftext|>", is found whole.
---@param text string
---@param ... any
---@return integer[]
function Tokenizer:encode(text, ...)
  local pipeline, second = pipeline_of(self, "encode"), ...
  if type(second) == "string" then
    errors.raise("encode: give a second text by name, as in { text_pair = text }, or put the first in parentheses")
  end
  -- A number is the count that Lua passes on in encode(text:gsub(...)).
  local given = keywords("encode", ENCODE, select(type(second) == "number" and 2 or 1, ...))
  return (encoding.encode(pipeline, text, given.text_pair, encoding.options("encode", self, given)))
end

--- Encodes a text or a list of them, into `input_ids` and `attention_mask`; with a `text_pair` or a `sep_token`, also
--- `token_type_ids`.
---@param text string|string[]
---@param ... any
---@return table<string, any>
function Tokenizer:__call(text, ...)
  return (encoding.batch(self.pipeline, self, text, keywords("tokenizer", CALL, ...)))
end

---@param self ddp.models.Tokenizer
---@param method string
---@param ids any a list, a tensor or one id
---@return integer[]
local function checked_ids(self, method, ids)
  local token_of, list = pipeline_of(self, method).token_of, handle.is_tensor(ids) and ids:tolist() or ids
  list = type(list) == "number" and { list } or list
  local is_list = type(list) == "table" and (#list > 0 or not next(list))
  checks(method):that("ids", list, is_list, "a list or a tensor of token ids")
  for position = 1, #list do
    local id = list[position]
    if not token_of(id) then
      local advice = type(id) == "table" and "; decode one sequence at a time, or call batch_decode" or ""
      local message = "%s: ids[%d] is %s, but token ids count from 1 to %d%s"
      errors.raise(message, method, position, errors.describe(id), self.vocab_size, advice)
    end
  end
  return list
end

--- decode(ids, skip_special_tokens = false, clean_up_tokenization_spaces?): the text of a list of ids, of a tensor of
--- one dimension, or of one id. A token may hold part of a UTF-8 character, whose bytes come as they are.
---@param ids integer[]|ddp.Tensor|integer
---@param ... any
---@return string
function Tokenizer:decode(ids, ...)
  local list, check, texts = checked_ids(self, "decode", ids), checks("decode"), {}
  local pipeline = self.pipeline
  local skips, cleans = arguments.parse("decode", { "skip_special_tokens", "clean_up_tokenization_spaces" }, ...)
  local cleans_by_default = pipeline.kind ~= "BPE" and self.files.config.clean_up_tokenization_spaces == true
  skips = check:boolean("skip_special_tokens", skips, false)
  cleans = check:boolean("clean_up_tokenization_spaces", cleans, cleans_by_default)
  for _, id in ipairs(list) do
    if not (skips and pipeline.is_special(id)) then
      texts[#texts + 1] = pipeline.text_of(id, #texts == 0)
    end
  end
  return cleans and decoders.clean_up(table.concat(texts)) or table.concat(texts)
end

--- The text of each row of ids, as a list. It takes the options of `decode`.
---@param rows integer[][]|ddp.Tensor
---@param ... any
---@return string[]
function Tokenizer:batch_decode(rows, ...)
  pipeline_of(self, "batch_decode")
  ---@type any
  local list, texts = rows, {}
  list = handle.is_tensor(list) and list:tolist() or list
  for index, row in ipairs(checks("batch_decode"):that("rows", list, type(list) == "table", "a list or a tensor")) do
    texts[index] = self:decode(row, ...)
  end
  return texts
end

--- The vocabulary's spelling of one id, or a list of those of several.
---@param ids integer[]|ddp.Tensor|integer
---@return string|string[]
function Tokenizer:convert_ids_to_tokens(ids)
  local tokens = {}
  for position, id in ipairs(checked_ids(self, "convert_ids_to_tokens", ids)) do
    tokens[position] = self.pipeline.token_of(id)
  end
  return type(ids) == "number" and tokens[1] or tokens
end

--- The id of one token, or a list of those of several. A token that the vocabulary lacks is an error.
---@param tokens string|string[]
---@return integer|integer[]
function Tokenizer:convert_tokens_to_ids(tokens)
  ---@type fun(token: any): integer?
  local id_of = pipeline_of(self, "convert_tokens_to_ids").id_of
  local ids = {}
  for position, token in ipairs(type(tokens) == "table" and tokens or { tokens or false }) do
    ids[position] = id_of(token)
    checks("convert_tokens_to_ids"):that("each token", token, ids[position], "in the vocabulary")
  end
  return type(tokens) == "table" and ids or ids[1]
end

--- The tokens of a text as the vocabulary spells them, with none added around it.
---@param text string
---@return string[]
function Tokenizer:tokenize(text)
  pipeline_of(self, "tokenize")
  return self:convert_ids_to_tokens(self:encode(text, { add_special_tokens = false })) --[[@as string[] ]]
end

--- Writes the tokenizer's files into a folder, for `ddp.models.tokenizer` and for Python's `AutoTokenizer`.
---@param folder string
function Tokenizer:save_pretrained(folder)
  local pair, config, special = pipeline_of(self, "save_pretrained").templates[2], self.files.config, {}
  checks("save_pretrained"):that("folder", folder, type(folder) == "string" and folder:find("^%Z+$"), "a path")
  for _, name in ipairs(special_tokens.NAMES) do
    special[name] = self.special[name] or json.null
  end
  local changed = { padding_side = self.padding_side, truncation_side = self.truncation_side }
  changed.model_max_length = self.model_max_length
  -- Without a class, transformers would take one from the model's type, which may cut text in another way.
  if type(config.tokenizer_class) ~= "string" then
    local has_types = #pair > 0 and pair[#pair].type_id > 1 and self.special.sep_token
    changed.tokenizer_class = "PreTrainedTokenizerFast"
    changed.model_input_names = has_types and { "input_ids", "token_type_ids", "attention_mask" } or nil
  end
  files.write(folder, self.files, special, changed)
end

---@param configured any
---@param entry any tokenizer.json's "padding" or "truncation"
---@return string
local function side_of(configured, entry)
  return type(configured) == "string" and configured
    or type(entry) == "table" and entry.direction == "Left" and "left"
    or "right"
end

---@param subject string
---@param name any
---@param as_gpt2 boolean?
---@return ddp.models.Tokenizer
local function load(subject, name, as_gpt2)
  local found = files.read(subject, name)
  local stored, config = files.decode(subject, found.path, found.text, true), found.config
  local cutter = type(stored.pre_tokenizer) == "table" and stored.pre_tokenizer.type
  as_gpt2 = as_gpt2 and cutter == "ByteLevel" and not stored.normalizer
  local pipeline = build_pipeline(stored, function(entries)
    return special_tokens.complete(entries, config)
  end, new_reader(subject, found.path))
  local special, longest = special_tokens.named(config, pipeline.added), config.model_max_length
  if config.pad_token == nil and type(stored.padding) == "table" and pipeline.id_of(stored.padding.pad_token) then
    special.pad_token = stored.padding.pad_token
  end
  if as_gpt2 and pipeline.added[END_OF_TEXT] then
    special.eos_token = END_OF_TEXT
  end
  return setmetatable({
    vocab_size = pipeline.size,
    add_special_tokens = not as_gpt2,
    model_max_length = type(longest) == "number" and longest < LONGEST and longest or nil,
    padding_side = side_of(config.padding_side, stored.padding),
    truncation_side = side_of(config.truncation_side, stored.truncation),
    pipeline = pipeline,
    files = found,
    special = special,
  }, Tokenizer --[[@as table]])
end

local tokenizer = {}

--- tokenizer(pretrained): the tokenizer of a model on huggingface.co or in a folder, or that of a tokenizer.json. It
--- has `encode`, `decode`, `vocab_size`, `eos_token_id` and `save_pretrained`; call it to encode and pad a batch.
---@param ... any
---@return ddp.models.Tokenizer
function tokenizer.load(...)
  return (load("tokenizer", (arguments.parse("tokenizer", { "pretrained" }, ...))))
end

--- gpt2_tokenizer(pretrained = "openai-community/gpt2"): `tokenizer`, with GPT-2's as the default. With any
--- file that cuts text as GPT-2's does, `encode` adds no tokens unless asked, and `eos_token` is "<|endoftext|>".
---@param ... any
---@return ddp.models.Tokenizer
function tokenizer.load_gpt2(...)
  local name = arguments.parse("gpt2_tokenizer", { "pretrained" }, ...)
  return (load("gpt2_tokenizer", (name == nil or name == true) and "openai-community/gpt2" or name, true))
end

return tokenizer
