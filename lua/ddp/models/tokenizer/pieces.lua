--- Cuts a text into the pieces within which GPT-2 merges bytes: a contraction; a run of letters, of numbers or of other
--- signs, each with one space before it; or white space, but for its last character where something follows.
---
--- A byte that is no part of a UTF-8 character counts as a sign. PCRE2 knows the classes beyond ASCII.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")

ffi.cdef([[
  void *pieces_compile(const char *pattern, size_t bytes, uint32_t options, int *problem, size_t *offset,
                       void *context) __asm__("pcre2_compile_8");
  void *pieces_new_match(uint32_t groups, void *context) __asm__("pcre2_match_data_create_8");
  int pieces_match(const void *code, const char *text, size_t bytes, size_t start, uint32_t options, void *match,
                   void *context) __asm__("pcre2_match_8");
]])

-- A match returns one more than the number of its group. PCRE2's own \s would count U+180E, which is no space.
local PATTERN, PCRE2_UTF = [[(\p{L})|(\p{N})|([\p{Z}\x{85}])]], 0x80000
local SIGN, LETTER, NUMBER, SPACE = 1, 2, 3, 4
local BLANK, APOSTROPHE = 32, 39
local CONTRACTIONS = { s = true, t = true, m = true, d = true, re = true, ve = true, ll = true }

local ASCII = {}
for code = 0, 127 do
  local char = string.char(code)
  ASCII[code] = char:find("[A-Za-z]") and LETTER or char:find("[0-9]") and NUMBER or char:find("[ \t-\r]") and SPACE
  ASCII[code] = ASCII[code] or SIGN
end

---@return fun(character: string): integer
local function load_classifier()
  local is_loaded, library = pcall(ffi.load, "libpcre2-8.so.0")
  ---@cast library any
  local code = is_loaded
    and library.pieces_compile(PATTERN, #PATTERN, PCRE2_UTF, ffi.new("int[1]"), ffi.new("size_t[1]"), nil)
  if not is_loaded or code == nil then
    errors.raise("encode: text beyond ASCII needs PCRE2 with Unicode support; install libpcre2-8-0")
  end
  local match = library.pieces_new_match(SPACE, nil)
  return function(character)
    return math.max(library.pieces_match(code, character, #character, 0, 0, match, nil), SIGN)
  end
end

local classify
local CLASSES = setmetatable({}, {
  __index = function(known, character)
    classify = classify or load_classifier()
    known[character] = classify(character)
    return known[character]
  end,
})

---@param text string
---@param first integer
---@return integer? class nil at the end
---@return integer after where the next character starts
local function character_at(text, first)
  local lead = text:byte(first)
  if not lead or lead < 0x80 then
    return ASCII[lead], first + 1
  elseif lead < 0xC2 or lead > 0xF4 then
    return SIGN, first + 1
  end
  local after = first + (lead >= 0xF0 and 4 or lead >= 0xE0 and 3 or 2)
  for position = first + 1, after - 1 do
    if bit.band(text:byte(position) or 0, 0xC0) ~= 0x80 then
      return SIGN, first + 1
    end
  end
  return CLASSES[text:sub(first, after - 1)], after
end

--- Where the piece that starts at `first` ends.
---@param text string
---@param first integer
---@return integer last
return function(text, first)
  local lead = text:byte(first)
  if lead == APOSTROPHE then
    for last = first + 1, math.min(first + 2, #text) do
      if CONTRACTIONS[text:sub(first + 1, last)] then
        return last
      end
    end
  end
  local latest = lead == BLANK and first < #text and first + 1 or first
  local class, after = character_at(text, latest)
  local following, beyond = character_at(text, after)
  while following == class do
    latest, after = after, beyond
    following, beyond = character_at(text, after)
  end
  return (class == SPACE and following and latest > first and latest or after) - 1
end
