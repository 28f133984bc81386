--- The models of tokenizer.json, BPE and WordPiece, which turn one word into ids.
local characters = require("ddp.models.tokenizer.characters")
local merging = require("ddp.models.tokenizer.merging")

---@class ddp.models.Subwords
---@field kind string
---@field ids table<string, integer>
---@field tokens table<integer, string>
---@field count integer of the tokens
---@field size integer the largest id
---@field encode fun(word: string): integer[]

---@param part table
---@param reader ddp.models.TokenizerReader
---@param ids table<string, integer>
---@return table<integer, integer> ranks
---@return integer[] results
local function read_merges(part, reader, ids)
  local merges, ranks, results = reader:field(part, "merges", "table"), {}, {}
  reader:demand(table.maxn(merges) <= merging.MOST_RULES, "it has more than %d merges", merging.MOST_RULES)
  for rank = 1, table.maxn(merges) do
    local merge, left, right = merges[rank], nil, nil
    local space = type(merge) == "string" and merge:find(" ", 1, true)
    if space then
      left, right = merge:sub(1, space - 1), merge:sub(space + 1)
    elseif type(merge) == "table" and #merge == 2 then
      left, right = merge[1], merge[2]
    end
    results[rank] = ids[left] and ids[right] and ids[left .. right]
    reader:demand(results[rank], "merge %d is not of two tokens that make a third", rank)
    ranks[merging.pair(ids[left], ids[right])] = rank
  end
  return ranks, results
end

---@param part table
---@param reader ddp.models.TokenizerReader
---@param ids table<string, integer>
---@return integer
local function unknown_id(part, reader, ids)
  local token = reader:field(part, "unk_token", "string")
  reader:demand(ids[token], "its unk_token %s is not in its vocabulary", token)
  return ids[token]
end

local BUILDERS = {}

function BUILDERS.BPE(part, reader, ids)
  for _, name in ipairs({ "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix", "dropout" }) do
    if part[name] and part[name] ~= "" and part[name] ~= 0 then
      reader:lack("BPE with %s", name)
    end
  end
  reader:finish()
  local ranks, results = read_merges(part, reader, ids)
  local unknown, fuses =
    part.unk_token and unknown_id(part, reader, ids), reader:field(part, "fuse_unk", "boolean", false)
  local ignores_merges = reader:field(part, "ignore_merges", "boolean", false)
  return function(word)
    if ignores_merges and ids[word] then
      return { ids[word] }
    end
    local tokens, count, first, was_unknown = {}, 0, 1, false
    while first <= #word do
      local last = characters.last_byte(word, first)
      local id = ids[word:sub(first, last)]
      if id or unknown and not (fuses and was_unknown) then
        count = count + 1
        tokens[count] = id or unknown
      end
      first, was_unknown = last + 1, not id
    end
    return (merging.merge(ranks, results, tokens))
  end
end

function BUILDERS.WordPiece(part, reader, ids)
  local unknown, prefix = unknown_id(part, reader, ids), reader:field(part, "continuing_subword_prefix", "string")
  local most_characters, longest = reader:field(part, "max_input_chars_per_word", "number"), 0
  for token in next, ids do
    longest = math.max(longest, #token)
  end
  return function(word)
    if #word > most_characters and #word:gsub("[\128-\191]", "") > most_characters then
      return { unknown }
    end
    local found, first = {}, 1
    while first <= #word do
      local start, last = first > 1 and prefix or "", math.min(#word, first + longest - 1)
      while last >= first and not ids[start .. word:sub(first, last)] do
        last = characters.first_byte(word, last) - 1
      end
      if last < first then
        return { unknown }
      end
      found[#found + 1], first = ids[start .. word:sub(first, last)], last + 1
    end
    return found
  end
end

--- Files from before 2021 do not name their model's type.
---@param part table
---@return string
local function kind_of(part)
  return part.merges and "BPE"
    or part.max_input_chars_per_word and "WordPiece"
    or part.unk_token and "WordLevel"
    or "Unigram"
end

---@param part table
---@param reader ddp.models.TokenizerReader
---@return ddp.models.Subwords
return function(part, reader)
  local kind = reader:field(part, "type", "string", kind_of(part))
  if not BUILDERS[kind] then
    reader:lack("the model %s", kind)
    reader:finish()
  end
  local ids, tokens, count, size = reader:field(part, "vocab", "table"), {}, 0, 0
  reader:demand(next(ids) and #ids == 0, "it has no vocabulary")
  for token, stored in next, ids do
    local id = reader:id(stored)
    reader:demand(type(token) == "string" and not tokens[id], "two of its tokens have the id %d", stored)
    ids[token], tokens[id], count, size = id, token, count + 1, math.max(size, id)
  end
  local encode = BUILDERS[kind](part, reader, ids)
  return { kind = kind, ids = ids, tokens = tokens, count = count, size = size, encode = encode }
end
