--- Cuts a text into the pieces within which GPT-2 merges bytes: a contraction; a run of letters, of numbers or of other
--- signs, each with one space before it; or white space, but for its last character where something follows.
---
--- A byte that is no part of a UTF-8 character counts as a sign.
local ffi = require("ffi")
local native = require("ddp.internal.native")

local C = native.C

-- PCRE2's own \s would count U+180E, which is no space.
local SPACE = [[\p{Z}\t-\r\x{85}]]
local PATTERN = ([['(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^@\p{L}\p{N}]+|[@]+(?![^@])|[@]+]]):gsub("@", SPACE)

local regex

---@return ffi.cdata*
local function compile()
  ---@type any
  local made = ffi.new("ddp_regex *[1]")
  native.check(C.ddp_regex_compile(PATTERN, made))
  return ffi.gc(made[0], C.ddp_regex_release)
end

--- Iterates over the pieces of a text.
---@param text string
---@return fun(): string?
return function(text)
  regex = regex or compile()
  ---@type any
  local is_last, last = ffi.new("bool[?]", #text), 0
  native.check(C.ddp_regex_split(regex, text, #text, is_last))
  return function()
    if last == #text then
      return nil
    end
    local first = last + 1
    repeat
      last = last + 1
    until is_last[last - 1]
    return text:sub(first, last)
  end
end
