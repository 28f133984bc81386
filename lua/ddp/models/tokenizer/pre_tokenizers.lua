--- The pre-tokenizers of tokenizer.json. They cut a text into words, and no token reaches across two words.
local byte_level = require("ddp.models.tokenizer.byte_level")
local classes = require("ddp.models.tokenizer.unicode_classes")
local regex = require("ddp.models.tokenizer.regex")

local GPT2_PATTERN = [['(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+]]

--- Appends a text's words to a list.
---@alias ddp.models.Splitter fun(text: string, words: string[])

--- A text alternates between matches and gaps. These say when a stretch stays joined to the one before it.
local BEHAVIORS = {
  Isolated = {},
  Removed = { removes = true },
  MergedWithPrevious = { match_after_gap = true },
  MergedWithNext = { gap_after_match = true },
  Contiguous = { alike = true },
}

--- The quick way, for the behaviours that join nothing.
---@param find ddp.models.Regex
---@param keeps_matches boolean
---@param keeps_gaps boolean
---@return ddp.models.Splitter
local function cutting(find, keeps_matches, keeps_gaps)
  return function(text, words)
    local found, matches = find(text)
    local count, done = #words, 0
    for index = 0, matches - 1 do
      local start, stop = found[index].start, found[index].stop
      if keeps_gaps and start > done then
        count = count + 1
        words[count] = text:sub(done + 1, start)
      end
      if keeps_matches and stop > start then
        count = count + 1
        words[count] = text:sub(start + 1, stop)
      end
      done = stop
    end
    words[count + 1] = keeps_gaps and done < #text and text:sub(done + 1) or nil
  end
end

---@param find ddp.models.Regex
---@param behavior table
---@param inverts boolean
---@return ddp.models.Splitter
local function joining(find, behavior, inverts)
  return function(text, words)
    local found, matches = find(text)
    local word_start, done, was_match = 0, 0, nil
    local function reach(stop, is_match)
      local joins = behavior[is_match == was_match and "alike" or is_match and "match_after_gap" or "gap_after_match"]
      if not joins and done > word_start then
        words[#words + 1], word_start = text:sub(word_start + 1, done), done
      end
      done, was_match = stop, is_match
    end
    for index = 0, matches - 1 do
      if found[index].start > done then
        reach(found[index].start, inverts)
      end
      reach(found[index].stop, not inverts)
    end
    if done < #text then
      reach(#text, inverts)
    end
    words[#words + 1] = word_start < #text and text:sub(word_start + 1) or nil
  end
end

---@param find any
---@param name string
---@param inverts boolean
---@param reader ddp.models.TokenizerReader
---@return ddp.models.Splitter?
local function splitter(find, name, inverts, reader)
  local behavior = BEHAVIORS[name]
  if not behavior then
    return reader:lack("the behavior %s", name)
  elseif behavior.removes then
    return cutting(find, inverts, not inverts)
  end
  return next(behavior) and joining(find, behavior, inverts) or cutting(find, true, true)
end

---@param pattern string
---@return ddp.models.Splitter
local function matches_of(pattern)
  return cutting(regex.new(pattern), true, false)
end

local PUNCTUATION = regex.set(classes.punctuation)

local BUILDERS = {}

function BUILDERS.Split(part, reader)
  local behavior, inverts = reader:field(part, "behavior", "string"), reader:field(part, "invert", "boolean", false)
  return splitter(reader:pattern(part), behavior, inverts, reader)
end

function BUILDERS.Digits(part, reader)
  local behavior = reader:field(part, "individual_digits", "boolean") and "Isolated" or "Contiguous"
  return splitter(regex.new("[\\p{N}" .. regex.set(classes.newer_number) .. "]"), behavior, false, reader)
end

function BUILDERS.Punctuation(part, reader)
  local behavior = reader:field(part, "behavior", "string", "Isolated")
  return splitter(regex.new("[" .. PUNCTUATION .. "]"), behavior, false, reader)
end

function BUILDERS.Whitespace()
  return matches_of(("[%s]+|[^%s%s]+"):format(regex.WORD, regex.WORD, regex.SPACE))
end

function BUILDERS.WhitespaceSplit()
  return matches_of(("[^%s]+"):format(regex.SPACE))
end

function BUILDERS.BertPreTokenizer()
  return matches_of(("[^%s%s]+|[%s]"):format(regex.SPACE, PUNCTUATION, PUNCTUATION))
end

--- In a list, since a step that spells the words' bytes must follow it.
function BUILDERS.ByteLevel(part, reader)
  local adds_space = reader:field(part, "add_prefix_space", "boolean")
  local cut = reader:field(part, "use_regex", "boolean", true)
    and cutting(assert(regex.from_oniguruma(GPT2_PATTERN)), true, true)
  return {
    function(text, words)
      text = adds_space and text:byte(1) ~= 32 and " " .. text or text
      if cut then
        cut(text, words)
      else
        words[#words + 1] = text
      end
    end,
  }
end

---@type ddp.models.Splitter
local function spell(text, words)
  words[#words + 1] = byte_level.spell(text)
end

---@class ddp.models.PreTokenizer
---@field split fun(text: string): string[]
---@field is_byte_level boolean
---@field leaves_spelling boolean whether the words are still bytes, so that only those not seen before need be spelt

---@param part any
---@param reader ddp.models.TokenizerReader
---@return ddp.models.PreTokenizer
return function(part, reader)
  local steps, is_byte_level = {}, false
  for _, step in ipairs(reader:steps("pre_tokenizer", "pretokenizers", BUILDERS, part)) do
    local spells = type(step) == "table"
    steps[#steps + 1], is_byte_level = spells and step[1] or step, is_byte_level or spells
    steps[#steps + 1] = spells and spell or nil
  end
  local leaves_spelling = steps[#steps] == spell and table.remove(steps) ~= nil
  local function split(text)
    local words = { text }
    for _, step in ipairs(steps) do
      local smaller = {}
      for index = 1, #words do
        step(words[index], smaller)
      end
      words = smaller
    end
    return words
  end
  return { split = split, is_byte_level = is_byte_level, leaves_spelling = leaves_spelling }
end
