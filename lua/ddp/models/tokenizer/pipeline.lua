--- Joins the parts of a tokenizer.json. A text passes through added tokens, the normalizer, the added tokens that are
--- normalized, the pre-tokenizer and the model.
local added_tokens = require("ddp.models.tokenizer.added_tokens")
local byte_level = require("ddp.models.tokenizer.byte_level")
local decoders = require("ddp.models.tokenizer.decoders")
local read_normalizer = require("ddp.models.tokenizer.normalizers")
local read_pre_tokenizer = require("ddp.models.tokenizer.pre_tokenizers")
local read_subwords = require("ddp.models.tokenizer.subwords")
local read_templates = require("ddp.models.tokenizer.post_processors")

local LONGEST_CACHED, MOST_CACHED = 256, 100000

---@class ddp.models.Pipeline
---@field kind string the model's
---@field size integer the largest id
---@field takes_any_bytes boolean
---@field templates ddp.models.Templates
---@field added table<string, ddp.models.AddedToken>
---@field encode fun(text: string): integer[] without the template
---@field id_of fun(token: string): integer?
---@field token_of fun(id: any): string?
---@field text_of fun(id: integer, is_first: boolean): string
---@field is_special fun(id: integer): boolean

---@param pre_tokenizer ddp.models.PreTokenizer
---@param model ddp.models.Subwords
---@return fun(text: string, ids: integer[])
local function word_encoder(pre_tokenizer, model)
  -- A word of one token has its id here, not a list: most do, and Lua's collector need not visit a number.
  local cache, cached = {}, 0
  local function encode_new(word)
    local ids = model.encode(pre_tokenizer.leaves_spelling and byte_level.spell(word) or word)
    local found = #ids == 1 and ids[1] or ids
    if #word <= LONGEST_CACHED then
      if cached == MOST_CACHED then
        cache, cached = {}, 0
      end
      cache[word], cached = found, cached + 1
    end
    return found
  end
  return function(text, ids)
    local words, count = pre_tokenizer.split(text), #ids
    for index = 1, #words do
      ---@type any
      local found = cache[words[index]] or encode_new(words[index])
      if type(found) == "number" then
        count = count + 1
        ids[count] = found
      else
        table.move(found, 1, #found, count + 1, ids)
        count = count + #found
      end
    end
  end
end

---@param stored table what tokenizer.json holds; it is used up
---@param more_added fun(entries: table[]): table[] completes the list of added tokens
---@param reader ddp.models.TokenizerReader
---@return ddp.models.Pipeline
return function(stored, more_added, reader)
  local normalize = read_normalizer(stored.normalizer, reader)
  local pre_tokenizer = read_pre_tokenizer(stored.pre_tokenizer, reader)
  local templates, decode = read_templates(stored.post_processor, reader), decoders.read(stored.decoder, reader)
  local model = read_subwords(reader:field(stored, "model", "table"), reader)
  reader:finish()

  local added = added_tokens.read(more_added(reader:field(stored, "added_tokens", "table", {})), model, reader)
  local added_by_id, size = {}, model.size
  for _, token in next, added do
    added_by_id[token.id], size = token, math.max(size, token.id)
  end
  local raw_trie, normalized_trie = added_tokens.trie(added), added_tokens.trie(added, normalize)
  local encode_words, later_texts = word_encoder(pre_tokenizer, model), {}
  local function encode_between(text, ids)
    added_tokens.split(normalized_trie, normalize(text), ids, encode_words)
  end

  local pipeline = { kind = model.kind, size = size, templates = templates, added = added }
  pipeline.takes_any_bytes = pre_tokenizer.is_byte_level
  function pipeline.encode(text)
    local ids = {}
    added_tokens.split(raw_trie, text, ids, encode_between)
    return ids
  end
  function pipeline.id_of(token)
    return added[token] and added[token].id or model.ids[token]
  end
  function pipeline.token_of(id)
    return added_by_id[id] and added_by_id[id].content or model.tokens[id]
  end
  function pipeline.text_of(id, is_first)
    if not is_first and later_texts[id] then
      return later_texts[id]
    end
    local token = added_by_id[id]
    local spelling = token and (token.normalized and normalize(token.content) or token.content) or model.tokens[id]
    local text = decode(spelling, is_first, token ~= nil and not model.tokens[id])
    later_texts[id] = not is_first and text or nil
    return text
  end
  function pipeline.is_special(id)
    return added_by_id[id] ~= nil and added_by_id[id].special
  end
  return pipeline
end
