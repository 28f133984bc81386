--- The words that Tab offers. The line is read, never run: only names, fields and constant indices are followed.
local handle = require("ddp.handle")
local members = require("ddp.repl.members")
local operators = require("ddp.operators")
local tensor_methods = require("ddp.tensor")

local completion = {}

local KEYWORDS = {}
for word in
  ("and break do else elseif end false for function goto if in local nil not or repeat return then true until while"):gmatch(
    "%a+"
  )
do
  KEYWORDS[word] = true
end

--- Stands for any tensor, so that none is computed, or waited for, to complete `x.grad:` or `x:sum():`.
local TENSOR = setmetatable({}, { __index = tensor_methods })
local TENSOR_FIELDS = { grad = TENSOR, data = TENSOR, dtype = "", device = "" }

local OPENERS = { [")"] = "(", ["]"] = "[", ["}"] = "{" }

---@class ddp.repl.Token
---@field kind string "name", "number" or "string"; of a keyword or a symbol, its text
---@field value any
---@field start integer

--- Where the quoted string that opens at `start` closes.
---@param line string
---@param start integer
---@return integer?
local function closing_quote(line, start)
  local position, quote = start + 1, line:sub(start, start)
  while position <= #line and line:sub(position, position) ~= quote do
    position = position + (line:sub(position, position) == "\\" and 2 or 1)
  end
  return position <= #line and position or nil
end

--- Reads the token at `start`. Its end is nil if the line stops inside a string or a comment.
---@param line string
---@param start integer
---@return integer? last
---@return string? kind nil for a comment
---@return any value
local function read_token(line, start)
  local dashes, level = line:match("^(%-?%-?)%[(=*)%[", start)
  if level and dashes ~= "-" then
    return select(2, line:find("]" .. level .. "]", start, true)), dashes == "" and "string" or nil, ""
  elseif line:find("^%-%-", start) then
    return (line:find("\n", start, true))
  elseif line:find("^[\"']", start) then
    local last = closing_quote(line, start)
    return last, "string", last and line:sub(start + 1, last - 1)
  end
  local name, number = line:match("^[%a_\128-\255][%w_\128-\255]*", start), line:match("^%d[%w.]*", start)
  local text = name or number or line:match("^%.+", start) or line:match("^:+", start) or line:sub(start, start)
  local kind = number and "number" or name and not KEYWORDS[name] and "name" or text
  return start + #text - 1, kind, number and tonumber(number) or text
end

---@param line string
---@return ddp.repl.Token[]? # nil inside a string or a comment
local function tokens_of(line)
  local tokens, start = {}, line:find("%S")
  while start do
    local last, kind, value = read_token(line, start)
    if not last then
      return nil
    end
    tokens[#tokens + 1] = kind and { kind = kind, value = value, start = start } or nil
    start = line:find("%S", last + 1)
  end
  return tokens
end

---@param tokens ddp.repl.Token[]
---@param position integer
---@return string?
local function kind_at(tokens, position)
  return tokens[position] and tokens[position].kind
end

--- The position of the bracket that the one at `last` closes, or 0.
---@param tokens ddp.repl.Token[]
---@param last integer
---@return integer
local function opening(tokens, last)
  local closer, depth = tokens[last].kind, 0
  for position = last, 1, -1 do
    local kind = tokens[position].kind
    depth = depth + (kind == closer and 1 or kind == OPENERS[closer] and -1 or 0)
    if depth == 0 then
      return position
    end
  end
  return 0
end

---@param value any
---@param key any
---@return any
local function field_of(value, key)
  if rawequal(value, TENSOR) or handle.is_tensor(value) then
    return type(key) ~= "string" and TENSOR or TENSOR_FIELDS[key] or tensor_methods[key]
  elseif type(key) == "number" and key < 0 and members.record_of(value) then
    key = #members.record_of(value).module + 1 + key
  end
  return members.get(value, key)
end

---@param fn any
---@return boolean
local function makes_tensor(fn)
  for name in pairs(operators.declared) do
    if fn and rawequal(rawget(operators, name), fn) then
      return (require("ddp.repl.results")[name] or { "ddp.Tensor" })[1] == "ddp.Tensor"
    end
  end
  return rawequal(fn, require("ddp").tensor)
end

--- The value of the expression that ends at token `last`, if it can be told, and its first token.
---@param tokens ddp.repl.Token[]
---@param last integer
---@param environment table
---@return any value
---@return integer first
local function value_before(tokens, last, environment)
  local kind, before = kind_at(tokens, last), kind_at(tokens, last - 1)
  if kind == "name" and (before == "." or before == ":") then
    local owner, first = value_before(tokens, last - 2, environment)
    return field_of(owner, tokens[last].value), first
  elseif kind == "name" then
    return members.get(environment, tokens[last].value), last
  elseif kind == "number" and before == "-" then
    return -tokens[last].value, last - 1
  elseif kind == "number" or kind == "string" then
    return tokens[last].value, last
  elseif kind ~= ")" and kind ~= "]" then
    return nil, last
  end
  local open = opening(tokens, last)
  local inner, first = value_before(tokens, last - 1, environment)
  if first ~= open + 1 then
    inner = nil
  end
  local ahead = kind_at(tokens, open - 1)
  if ahead ~= "name" and ahead ~= ")" and ahead ~= "]" then
    return inner, open
  end
  local owner, start = value_before(tokens, open - 1, environment)
  if kind == "]" then
    return field_of(owner, inner), start
  end
  return makes_tensor(owner) and TENSOR or nil, start
end

---@param value any
---@return boolean
local function is_method(value)
  return type(value) == "function"
end

---@param line string
---@param start integer of the word
---@param environment table
---@return string[]
local function words_for(line, start, environment)
  local tokens, prefix, words = tokens_of(line:sub(1, start - 1)), line:sub(start), {}
  if not tokens or prefix:find("^%d") then
    return words
  end
  local function offer(name)
    local is_hidden = name:find("^_") and prefix == ""
    if name:sub(1, #prefix) == prefix and name:find("^[%a_\128-\255][%w_\128-\255]*$") and not is_hidden then
      words[#words + 1] = name
    end
  end
  local separator, owner = kind_at(tokens, #tokens), environment
  if separator == "." or separator == ":" then
    owner = value_before(tokens, #tokens - 1, environment)
  elseif separator == "number" and line:sub(start - 1, start - 1) == "." then
    return words
  else
    for keyword in pairs(KEYWORDS) do
      offer(keyword)
    end
  end
  if handle.is_tensor(owner) or rawequal(owner, TENSOR) then
    owner = separator == ":" and tensor_methods or handle.fields
  end
  for _, name in ipairs(members.names(owner)) do
    local may_fit = not KEYWORDS[name] and name:sub(1, #prefix) == prefix
    if may_fit and (separator ~= ":" or is_method(members.get(owner, name))) then
      offer(name)
    end
  end
  table.sort(words)
  return words
end

--- The whole words that could stand for the one that ends the line. It never raises.
---@param line string what lies before the cursor
---@param environment table? where globals are looked up
---@return integer start the byte at which that word begins
---@return string[] words sorted
function completion.candidates(line, environment)
  local start = #line + 1
  while start > 1 and line:find("^[%w_\128-\255]", start - 1) do
    start = start - 1
  end
  local succeeded, words = pcall(words_for, line, start, environment or _G)
  return start, succeeded and words or {}
end

return completion
