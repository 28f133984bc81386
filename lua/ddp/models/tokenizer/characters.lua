--- The characters of UTF-8 text. Positions count bytes.
local regex = require("ddp.models.tokenizer.regex")

local characters = {}

--- The last byte of the character that starts at `first`.
---@param text string
---@param first integer
---@return integer
function characters.last_byte(text, first)
  local byte = text:byte(first)
  return math.min(first + (byte < 0xC0 and 0 or byte < 0xE0 and 1 or byte < 0xF0 and 2 or 3), #text)
end

--- The first byte of the character that ends at `last`.
---@param text string
---@param last integer
---@return integer
function characters.first_byte(text, last)
  local first = last
  while first > 1 and first > last - 3 and bit.band(text:byte(first), 0xC0) == 0x80 do
    first = first - 1
  end
  return first
end

---@param set string
---@return fun(text: string, first: integer, last: integer): boolean
local function test_of(set)
  local find = regex.new("\\A[" .. set .. "]\\z")
  return function(text, first, last)
    return select(2, find(text:sub(first, last))) > 0
  end
end

local is_space, is_word = test_of(regex.SPACE), test_of(regex.WORD)

--- Whether a letter, a digit or the like is next to these bytes.
---@param text string
---@param first integer
---@param last integer
---@return boolean
function characters.touches_word(text, first, last)
  return first > 1 and is_word(text, characters.first_byte(text, first - 1), first - 1)
    or last < #text and is_word(text, last + 1, characters.last_byte(text, last + 1))
end

--- The last byte of the white space that follows `last`; `last` if there is none.
---@param text string
---@param last integer
---@return integer
function characters.over_spaces_after(text, last)
  while last < #text and is_space(text, last + 1, characters.last_byte(text, last + 1)) do
    last = characters.last_byte(text, last + 1)
  end
  return last
end

--- The first byte of the white space before `first`, but none before `least`.
---@param text string
---@param first integer
---@param least integer
---@return integer
function characters.over_spaces_before(text, first, least)
  while first > least and is_space(text, characters.first_byte(text, first - 1), first - 1) do
    first = characters.first_byte(text, first - 1)
  end
  return first
end

return characters
