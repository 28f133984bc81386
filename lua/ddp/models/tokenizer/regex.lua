--- Regular expressions over UTF-8. tokenizer.json has them in Oniguruma's syntax, which is rewritten for PCRE2.
local classes = require("ddp.models.tokenizer.unicode_classes")
local ffi = require("ffi")
local native = require("ddp.internal.native")

local C = native.C

local regex = {}

--- What stands between the brackets of a character class.
---@param ranges string as in unicode_classes
---@return string
function regex.set(ranges)
  return (ranges:gsub("%s", " "):gsub("%x+", "\\x{%0}"):gsub(" ", ""))
end

---@param name string such as "L" or "Nd"
---@return string
local function category(name)
  local set = "\\p{" .. name .. "}"
  for other, ranges in next, classes.newer do
    set = other:sub(1, #name) == name and set .. regex.set(ranges) or set
  end
  return set
end

--- PCRE2's own \s would count U+180E, which is no space.
regex.SPACE = [[\p{Z}\t-\r\x{85}]]

local ALPHANUMERIC = category("L")
  .. category("M")
  .. category("Nd")
  .. category("Nl")
  .. regex.set("24B6-24E9 1F130-1F149 1F150-1F169 1F170-1F189")
  .. "\\p{Pc}"

--- What \w means in Rust, which Hugging Face uses for its fixed patterns.
regex.WORD = ALPHANUMERIC .. regex.set("200C-200D")

local SETS = { s = regex.SPACE, d = category("Nd"), w = ALPHANUMERIC }
local LATIN_NUMBERS = regex.set("B2-B3 B9 BC-BE")

--- Gives the matches, which last until its next call, and their number. Each has `start` and `stop`, from 0.
---@alias ddp.models.Regex fun(text: string): any, integer

---@type any, any
local spans, count = ffi.new("const ddp_span *[1]"), ffi.new("int32_t[1]")

---@param pattern string in PCRE2's syntax
---@return ddp.models.Regex?
---@return string? problem
local function compile(pattern)
  ---@type any
  local made = ffi.new("ddp_regex *[1]")
  if C.ddp_regex_compile(pattern, made) ~= C.DDP_OK then
    return nil, ffi.string(C.ddp_last_error())
  end
  local compiled = ffi.gc(made[0], C.ddp_regex_release)
  return function(text)
    native.check(C.ddp_regex_find_all(compiled, text, #text, spans, count))
    return spans[0], count[0]
  end
end

---@param pattern string in PCRE2's syntax, and known to be right
---@return ddp.models.Regex
function regex.new(pattern)
  return (assert(compile(pattern)))
end

---@param text string
---@return ddp.models.Regex
function regex.literal(text)
  return regex.new((text:gsub("[%z%p]", function(sign)
    return ("\\x{%X}"):format(sign:byte())
  end)))
end

---@param escape string
---@param is_in_class boolean
---@return string? # nil if it has no exact equal
local function rewrite_escape(escape, is_in_class)
  local letter = escape:sub(2, 2)
  local name = escape:match("^\\[pP]{([LMNPSZ]%l?)}$") or escape:match("^\\[pP]{(C[cfo])}$")
  local set, is_negated = name and category(name) or SETS[letter:lower()], letter:find("%u")
  if set and not is_in_class then
    return (is_negated and "[^" or "[") .. set .. (letter:lower() == "w" and LATIN_NUMBERS or "") .. "]"
  elseif set then
    return not is_negated and set or nil
  elseif letter == "u" or letter == "v" then
    return ("\\x{%s}"):format(letter == "v" and "B" or escape:sub(3))
  end
  return (escape:find("^\\[%p rntfeaAzZ]$") or escape:find("^\\x[{0-7]") or escape:find("^\\[\128-\255]")) and escape
    or nil
end

local TOKENS = {
  "^\\[pPx]%b{}",
  "^\\u%x%x%x%x",
  "^\\x%x%x",
  "^\\.",
  "^%[[%^:]?",
  "^&&",
  "^%(%?%l*[mx]",
  "^%(%*",
  "^{%d*,?%d*}%+?",
  "^.",
}

---@param token string
---@param depth integer of the classes around it
---@return string? # nil if it has no exact equal
---@return integer depth
local function rewrite(token, depth)
  if token:find("^\\") then
    return rewrite_escape(token, depth > 0), depth
  elseif token:find("^%[") then
    return depth == 0 and token or token == "[" and "" or nil, depth + 1
  elseif token == "]" and depth > 0 then
    return depth == 1 and token or "", depth - 1
  end
  local differs = depth > 0 and token == "&&"
    or depth == 0 and (token:find("^%(.") or token:find("^{,") or token:find("}%+$"))
  return not differs and (token == "\0" and "\\x{0}" or token) or nil, depth
end

---@param pattern string in Oniguruma's syntax
---@return ddp.models.Regex?
---@return string? problem
function regex.from_oniguruma(pattern)
  local rewritten, position, depth = {}, 1, 0
  while position <= #pattern do
    local token, text
    for _, form in ipairs(TOKENS) do
      token = token or pattern:match(form, position)
    end
    text, depth = rewrite(token, depth)
    if not text then
      return nil, token
    end
    rewritten[#rewritten + 1], position = text, position + #token
  end
  return compile(table.concat(rewritten))
end

--- Puts a text, or what a function makes of it, in place of each match.
---@param find ddp.models.Regex
---@param text string
---@param replacement string|fun(match: string): string
---@return string
function regex.replace(find, text, replacement)
  local found, matches = find(text)
  if matches == 0 then
    return text
  end
  local parts, done = {}, 0
  for index = 0, matches - 1 do
    local start, stop = found[index].start, found[index].stop
    parts[2 * index + 1] = text:sub(done + 1, start)
    parts[2 * index + 2] = type(replacement) == "string" and replacement or replacement(text:sub(start + 1, stop))
    done = stop
  end
  parts[2 * matches + 1] = text:sub(done + 1)
  return table.concat(parts)
end

return regex
