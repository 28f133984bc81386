--- The normalizers of tokenizer.json, each a function from text to text.
local characters = require("ddp.models.tokenizer.characters")
local classes = require("ddp.models.tokenizer.unicode_classes")
local ffi = require("ffi")
local native = require("ddp.internal.native")
local regex = require("ddp.models.tokenizer.regex")

local C = native.C

---@alias ddp.models.Normalizer fun(text: string): string

---@type any
local room = ffi.new("size_t[1]")

---@param form integer
---@param text string
---@return string
local function convert(form, text)
  room[0] = 2 * #text
  while true do
    local given = room[0]
    local result = ffi.new("char[?]", given)
    native.check(C.ddp_text_convert(form, text, #text, result, room))
    if room[0] <= given then
      return ffi.string(result, room[0])
    end
  end
end

---@param text string
---@return boolean
local function is_ascii(text)
  return not text:find("[\128-\255]")
end

local SMALL_LETTERS = {}
for capital, small in classes.newer_capitals:gmatch("(%S+)=(%S+)") do
  SMALL_LETTERS[capital] = small
end

---@type ddp.models.Normalizer
local function lowercase(text)
  if is_ascii(text) then
    return text:lower()
  end
  return (convert(C.DDP_TEXT_LOWERCASE, text):gsub("[\224-\244][\128-\191]+", SMALL_LETTERS))
end

---@param pattern string
---@param replacement string|fun(match: string): string
---@return ddp.models.Normalizer
local function replacing(pattern, replacement)
  local find = regex.new(pattern)
  return function(text)
    return (regex.replace(find, text, replacement))
  end
end

---@param normalize ddp.models.Normalizer
---@return ddp.models.Normalizer
local function unless_ascii(normalize)
  return function(text)
    return is_ascii(text) and text or normalize(text)
  end
end

---@param form integer
---@return ddp.models.Normalizer
local function normal_form(form)
  return unless_ascii(replacing("[^" .. regex.set(classes.never_normalized) .. "]+", function(text)
    return (convert(form, text))
  end))
end

---@param ranges string
---@return ddp.models.Normalizer
local function removing(ranges)
  return (replacing("[" .. regex.set(ranges) .. "]+", ""))
end

---@param steps ddp.models.Normalizer[]
---@return ddp.models.Normalizer
local function sequence(steps)
  return function(text)
    for _, step in ipairs(steps) do
      text = step(text)
    end
    return text
  end
end

local BUILDERS = {}

for _, name in ipairs({ "NFC", "NFD", "NFKC", "NFKD" }) do
  BUILDERS[name] = function()
    return normal_form(C["DDP_TEXT_" .. name])
  end
end

function BUILDERS.Lowercase()
  return lowercase
end

function BUILDERS.StripAccents()
  return unless_ascii(removing(classes.mark))
end

function BUILDERS.Strip(part, reader)
  local left, right = reader:field(part, "strip_left", "boolean"), reader:field(part, "strip_right", "boolean")
  return function(text)
    local first = left and characters.over_spaces_after(text, 0) + 1 or 1
    return text:sub(first, right and characters.over_spaces_before(text, #text + 1, first) - 1 or #text)
  end
end

function BUILDERS.Prepend(part, reader)
  local prefix = reader:field(part, "prepend", "string")
  return function(text)
    return text ~= "" and prefix .. text or text
  end
end

function BUILDERS.Replace(part, reader)
  local find, content = reader:pattern(part), reader:field(part, "content", "string")
  return function(text)
    return text ~= "" and regex.replace(find, text, content) or text
  end
end

function BUILDERS.BertNormalizer(part, reader)
  local steps, lowers = {}, reader:field(part, "lowercase", "boolean")
  if reader:field(part, "clean_text", "boolean") then
    steps = { removing(classes.control), replacing("(?! )[" .. regex.SPACE .. "]", " ") }
  end
  if reader:field(part, "handle_chinese_chars", "boolean") then
    steps[#steps + 1] = unless_ascii(replacing("[" .. regex.set(classes.chinese) .. "]", function(character)
      return " " .. character .. " "
    end))
  end
  if reader:field(part, "strip_accents", "boolean", lowers) then
    steps[#steps + 1] = unless_ascii(sequence({ normal_form(C.DDP_TEXT_NFD), removing(classes.nonspacing_mark) }))
  end
  steps[#steps + 1] = lowers and lowercase or nil
  return sequence(steps)
end

---@param part any
---@param reader ddp.models.TokenizerReader
---@return ddp.models.Normalizer
return function(part, reader)
  return sequence(reader:steps("normalizer", "normalizers", BUILDERS, part))
end
