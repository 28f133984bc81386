--- GPT-2's tokenizer: byte-pair encoding, so that any string of bytes has ids and comes back unchanged.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local merge = require("ddp.models.tokenizer.merging")
local pieces = require("ddp.models.tokenizer.pieces")
local read_vocabulary = require("ddp.models.tokenizer.vocabulary")

local LONGEST_REMEMBERED, MOST_REMEMBERED = 64, 100000

--- Turns text into token ids, which count from 1, and back.
---@class ddp.models.Tokenizer
---@field vocab_size integer
---@field eos_token_id integer?
---@field private vocabulary ddp.models.Vocabulary
---@field private remembered table<string, integer[]>
---@field private remembered_count integer
local Tokenizer = {}
Tokenizer.__index = Tokenizer

---@param self any
---@param method string
---@return ddp.models.Vocabulary
local function vocabulary_of(self, method)
  if getmetatable(self) ~= Tokenizer then
    errors.raise("%s is a method: call it with a colon, as in tokenizer:%s(...)", method, method)
  end
  return self.vocabulary
end

---@param self any
---@param piece string
---@return integer[]
local function encode_piece(self, piece)
  local vocabulary, bytes = self.vocabulary, {}
  for position = 1, #piece do
    bytes[position] = vocabulary.byte_ids[piece:byte(position)]
      or errors.raise("encode: the vocabulary has no token for the byte %d", piece:byte(position))
  end
  local ids = merge(vocabulary.ranks, vocabulary.results, bytes)
  if #piece <= LONGEST_REMEMBERED then
    if self.remembered_count == MOST_REMEMBERED then
      self.remembered, self.remembered_count = {}, 0
    end
    self.remembered[piece], self.remembered_count = ids, self.remembered_count + 1
  end
  return ids
end

---@param self any
---@param text string without added tokens
---@param ids integer[]
local function append_plain(self, text, ids)
  text = self.vocabulary.adds_space and text:find("^[^ ]") and " " .. text or text
  local count = #ids
  for piece in pieces(text) do
    local found = self.remembered[piece] or encode_piece(self, piece)
    for position = 1, #found do
      ids[count + position] = found[position]
    end
    count = count + #found
  end
end

--- The first added token from `first` on, and the longest of those that start there.
---@param text string
---@param first integer
---@param places table<string, number> where each was last found, so that no stretch is searched twice
---@return string? token
---@return number start
local function next_added(text, first, places)
  local found, start = nil, #text + 1
  for token, place in pairs(places) do
    place = place >= first and place or text:find(token, first, true) or math.huge
    places[token] = place
    if place < start or (place == start and #token > #found) then
      found, start = token, place
    end
  end
  return found, start
end

--- The ids of a text, as a list. "<|endoftext|>" in it is one token.
---@param text string
---@return integer[]
function Tokenizer:encode(text)
  local added, ids, places, first = vocabulary_of(self, "encode").added, {}, {}, 1
  checks("encode"):that("text", text, type(text) == "string", "a string")
  for token in pairs(added) do
    places[token] = 0
  end
  while first <= #text do
    local token, start = next_added(text, first, places)
    append_plain(self, text:sub(first, start - 1), ids)
    ids[#ids + 1] = added[token]
    first = start + #(token or "")
  end
  return ids
end

--- decode(ids, skip_special_tokens = false): the text of a list of ids, of a tensor of one dimension, or of one id. A
--- token may hold part of a UTF-8 character, whose bytes come as they are.
---@param ids integer[]|ddp.Tensor|integer
---@param ... any
---@return string
function Tokenizer:decode(ids, ...)
  local vocabulary, check, texts = vocabulary_of(self, "decode"), checks("decode"), {}
  local skips = check:boolean("skip_special_tokens", arguments.parse("decode", { "skip_special_tokens" }, ...), false)
  ---@type any
  local list = ids
  list = handle.is_tensor(list) and list:tolist() or list
  list = type(list) == "number" and { list } or list
  check:that("ids", list, type(list) == "table", "a list or a tensor of token ids")
  for position, id in ipairs(list) do
    if not vocabulary.texts[id] then
      local advice = type(id) == "table" and "; decode one sequence at a time" or ""
      local message = "decode: ids[%d] is %s, but token ids count from 1 to %d%s"
      errors.raise(message, position, errors.describe(id), vocabulary.size, advice)
    end
    texts[position] = skips and vocabulary.special[id] and "" or vocabulary.texts[id]
  end
  return table.concat(texts)
end

--- gpt2_tokenizer(pretrained = "openai-community/gpt2"): GPT-2's tokenizer, from the files of a model on huggingface.co
--- or in a folder. It has `encode`, `decode`, `vocab_size` and `eos_token_id`.
---@param ... any
---@return ddp.models.Tokenizer
return function(...)
  local name = arguments.parse("gpt2_tokenizer", { "pretrained" }, ...)
  local vocabulary = read_vocabulary((name == nil or name == true) and "openai-community/gpt2" or name)
  return setmetatable({
    vocab_size = vocabulary.size,
    eos_token_id = vocabulary.end_of_text,
    vocabulary = vocabulary,
    remembered = {},
    remembered_count = 0,
  }, Tokenizer)
end
