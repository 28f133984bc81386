--- Cuts Lua source into tokens, far enough to see its top-level statements. Broken source gives no error.

---@class ddp.repl.Lexeme
---@field text string
---@field kind "name"|"keyword"|"literal"|"symbol"
---@field last integer the position of its last byte
---@field depth integer how many blocks and brackets are open after it

---@param words string
---@return table<string, boolean>
local function set_of(words)
  local set = {}
  for word in words:gmatch("%S+") do
    set[word] = true
  end
  return set
end

local KEYWORDS = set_of("and break do else elseif end for function if in local not or repeat return then until while")
local LITERALS = set_of("true false nil ...")
local OPENERS, CLOSERS = set_of("function do if repeat ( [ {"), set_of("end until ) ] }")

--- Where the long bracket that opens at `first` closes, if one does open there.
---@param source string
---@param first integer
---@return integer?
local function long_bracket_end(source, first)
  local level = source:match("^%[(=*)%[", first)
  return level and (select(2, source:find("]" .. level .. "]", first, true)) or #source)
end

---@param source string
---@param first integer
---@return integer
local function string_end(source, first)
  local stops = "[\\" .. source:sub(first, first) .. "]"
  local position = source:find(stops, first + 1)
  while position and source:sub(position, position) == "\\" do
    position = source:find(stops, position + 2)
  end
  return position or #source
end

---@param source string
---@param first integer
---@return string kind
---@return integer last
local function scan(source, first)
  local function end_of(pattern)
    return (select(2, source:find(pattern, first)))
  end
  if end_of("^%-%-") then
    return "comment", long_bracket_end(source, first + 2) or end_of("^[^\r\n]*")
  elseif end_of("^[\"']") then
    return "literal", string_end(source, first)
  end
  local literal_end = long_bracket_end(source, first) or end_of("^%.?%d[%w.]*")
  local name_end = end_of("^[%w_\128-\255]+")
  local kind = literal_end and "literal" or name_end and "name" or "symbol"
  return kind, literal_end or name_end or end_of("^%.+") or end_of("^::") or first
end

---@param source string
---@return ddp.repl.Lexeme[]
return function(source)
  local tokens, depth, first = {}, 0, source:find("%S")
  while first do
    local kind, last = scan(source, first)
    local text = source:sub(first, last)
    if kind ~= "comment" then
      depth = depth + (OPENERS[text] and 1 or CLOSERS[text] and -1 or 0)
      kind = KEYWORDS[text] and "keyword" or LITERALS[text] and "literal" or kind
      tokens[#tokens + 1] = { text = text, kind = kind, last = last, depth = depth }
    end
    first = source:find("%S", last + 1)
  end
  return tokens
end
