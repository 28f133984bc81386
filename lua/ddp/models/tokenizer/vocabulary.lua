--- Reads tokenizer.json, or vocab.json and merges.txt. Those spell each byte as a visible character, and count ids from
--- 0. Here a token is its bytes, and ids count from 1.
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")

local SUBJECT, END_OF_TEXT = "gpt2_tokenizer", "<|endoftext|>"

---@class ddp.models.Vocabulary
---@field size integer
---@field texts table<integer, string> by id
---@field byte_ids table<integer, integer>
---@field ranks table<integer, table<integer, integer>> of the rule for a left and a right id
---@field results integer[] by rank
---@field added table<string, integer> the tokens that are found whole, before the text is cut
---@field special table<integer, boolean>
---@field end_of_text integer?
---@field adds_space boolean

--- Visible characters of Latin-1 stand for their own code, and those from U+0100 on for the other bytes in order.
local BYTES, hidden = {}, 0
for byte = 0, 255 do
  local code = byte
  if byte <= 32 or (byte >= 127 and byte <= 160) or byte == 173 then
    code, hidden = 256 + hidden, hidden + 1
  end
  if code >= 128 then
    BYTES[string.char(0xC0 + math.floor(code / 64), 0x80 + code % 64)] = string.char(byte)
  end
end

---@param is_valid any
---@param path string
---@param problem string
local function demand(is_valid, path, problem)
  if not is_valid then
    errors.raise("%s: %s is no tokenizer of GPT-2's kind: %s", SUBJECT, path, problem)
  end
end

---@param value any
---@return table
local function table_or_empty(value)
  return type(value) == "table" and value or {}
end

---@param path string
---@param ids table<string, integer>
---@param merges any[] each "left right" or { left, right }
---@param added any[]
---@return ddp.models.Vocabulary
local function build(path, ids, merges, added)
  ---@type any
  local made = { size = 0, texts = {}, byte_ids = {}, ranks = {}, results = {}, added = {}, special = {} }
  local function define(id, text)
    demand(type(id) == "number" and id % 1 == 0 and id >= 0, path, "an id is no whole number")
    made.texts[id + 1], made.size = text, math.max(made.size, id + 1)
    return id + 1
  end
  for spelling, id in next, ids do
    local text = tostring(spelling):gsub("[\194-\197].", BYTES)
    define(id, text)
    if #text == 1 then
      made.byte_ids[text:byte()] = id + 1
    end
  end
  demand(made.size > 0, path, "it has no vocabulary")
  for rank, merge in ipairs(merges) do
    local pair = type(merge) == "string" and { merge:match("^([^ ]+) ([^ ]+)$") } or table_or_empty(merge)
    local left, right = ids[pair[1]], ids[pair[2]]
    local result = left and right and ids[pair[1] .. pair[2]]
    if not result then
      demand(false, path, ("merge %d is not of two tokens that make a third"):format(rank))
    end
    made.ranks[left + 1] = made.ranks[left + 1] or {}
    made.ranks[left + 1][right + 1], made.results[rank] = rank, result + 1
  end
  for _, token in ipairs(added) do
    local text = table_or_empty(token).content
    demand(type(text) == "string" and text ~= "", path, "an added token has no text")
    demand(not (token.lstrip or token.rstrip or token.single_word), path, text .. " depends on what is around it")
    made.added[text] = define(token.id, text)
    made.special[made.added[text]] = token.special
  end
  made.end_of_text = made.added[END_OF_TEXT]
  return made
end

---@param path string
---@return ddp.models.Vocabulary
local function from_one_file(path)
  local stored = disk.read_json(SUBJECT, path)
  local model, cutter = table_or_empty(stored.model), table_or_empty(stored.pre_tokenizer)
  local marks = tostring(model.continuing_subword_prefix or "") .. tostring(model.end_of_word_suffix or "")
  demand((model.type or "BPE") == "BPE" and marks == "" and not model.ignore_merges, path, "its model is no plain BPE")
  demand(cutter.type == "ByteLevel" and cutter.use_regex ~= false, path, "it cuts text by another rule")
  demand(not stored.normalizer, path, "it has a normalizer")
  local made =
    build(path, table_or_empty(model.vocab), table_or_empty(model.merges), table_or_empty(stored.added_tokens))
  made.adds_space = cutter.add_prefix_space == true
  return made
end

---@param source ddp.models.Source
---@return ddp.models.Vocabulary
local function from_two_files(source)
  local ids, merges = disk.read_json(SUBJECT, hub.get(source, "vocab.json")), {}
  for line in disk.read(SUBJECT, hub.get(source, "merges.txt")):gsub("^#version[^\n]*", ""):gmatch("[^\r\n]+") do
    merges[#merges + 1] = line
  end
  local added = { ids[END_OF_TEXT] and { id = ids[END_OF_TEXT], content = END_OF_TEXT, special = true } }
  local others = hub.find(source, "added_tokens.json")
  for text, id in next, others and disk.read_json(SUBJECT, others) or {} do
    added[#added + 1] = { id = id, content = text, special = text == END_OF_TEXT }
  end
  return build(source.name, ids, merges, added)
end

--- Added tokens come first, since a cached vocab.json stands for a complete set of files.
---@param source ddp.models.Source
---@param problem string? why there is no tokenizer.json
local function fetch_older_files(source, problem)
  local added, why_not = hub.try(source, "added_tokens.json")
  local is_settled = added or tostring(why_not):find("(404)", 1, true)
  if not (is_settled and hub.try(source, "vocab.json")) then
    errors.raise("%s: %s", SUBJECT, problem)
  end
end

---@param name any
---@return ddp.models.Vocabulary
return function(name)
  local source = hub.source(SUBJECT, name)
  local is_named = source.file and source.file:find("%.json$") and not source.file:find("vocab%.json$")
  local path = is_named and source.file or hub.find(source, "tokenizer.json")
  if not path and not hub.find(source, "vocab.json") then
    local problem
    path, problem = hub.try(source, "tokenizer.json")
    if not path then
      fetch_older_files(source, problem)
    end
  end
  return path and from_one_file(path) or from_two_files(source)
end
