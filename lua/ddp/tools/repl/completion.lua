--- The words that Tab offers. The line is read, never run: only names, fields and constant indices are followed.
local handle = require("ddp.internal.handle")
local introspection = require("ddp.tools.repl.introspection")
local operators = require("ddp.internal.operators")
local tensor_methods = require("ddp.tensor")
local tokenize = require("ddp.tools.repl.tokens")

local completion = {}

local KEYWORD_LIST = "and break do else elseif end false for function goto if in local nil not or repeat return then "
  .. "true until while"
local KEYWORDS = {}
for word in KEYWORD_LIST:gmatch("%a+") do
  KEYWORDS[word] = true
end

--- Stands for any tensor, so that none is computed, or waited for, to complete `x.grad:` or `x:sum():`.
local TENSOR = setmetatable({}, { __index = tensor_methods })
local TENSOR_FIELDS = { grad = TENSOR, data = TENSOR, T = TENSOR, mT = TENSOR, dtype = "", device = "" }

local OPENERS = { [")"] = "(", ["]"] = "[", ["}"] = "{" }

---@class ddp.repl.Term
---@field kind string "name", "number" or "string"; of anything else, its text
---@field value any

--- The tokens that lead up to a word.
---@param before string
---@return ddp.repl.Term[]? # nil if the word would be part of a string, a comment or a number
local function terms_of(before)
  local tokens, terms = tokenize(before .. "x"), {}
  local word = table.remove(tokens)
  if not word or word.text ~= "x" or word.last ~= #before + 1 then
    return nil
  end
  for position, token in ipairs(tokens) do
    local number = token.kind == "literal" and tonumber(token.text)
    local text = token.kind == "literal" and token.text:match("^[\"'%[](.*).$")
    local kind = number and "number" or text and "string" or token.kind == "name" and "name" or token.text
    terms[position] = { kind = kind, value = number or text or token.text }
  end
  return terms
end

---@param tokens ddp.repl.Term[]
---@param position integer
---@return string?
local function kind_at(tokens, position)
  return tokens[position] and tokens[position].kind
end

--- The position of the bracket that the one at `last` closes, or 0.
---@param tokens ddp.repl.Term[]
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
  elseif type(key) == "number" and key < 0 and introspection.record_of(value) then
    key = #introspection.record_of(value).module + 1 + key
  end
  return introspection.get(value, key)
end

---@param fn any
---@return boolean
local function makes_tensor(fn)
  for name in pairs(operators.declared) do
    if fn and rawequal(rawget(operators, name), fn) then
      return (require("ddp.tools.repl.result_types")[name] or { "ddp.Tensor" })[1] == "ddp.Tensor"
    end
  end
  return rawequal(fn, require("ddp").tensor)
end

--- The value of the expression that ends at token `last`, if it can be told, and its first token.
---@param tokens ddp.repl.Term[]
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
    return introspection.get(environment, tokens[last].value), last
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

---@param line string
---@param start integer of the word
---@param environment table
---@return string[]
local function words_for(line, start, environment)
  local tokens, prefix, words = terms_of(line:sub(1, start - 1)), line:sub(start), {}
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
  else
    for keyword in pairs(KEYWORDS) do
      offer(keyword)
    end
  end
  if handle.is_tensor(owner) or rawequal(owner, TENSOR) then
    owner = separator == ":" and tensor_methods or handle.getters
  end
  for _, name in ipairs(introspection.names(owner)) do
    local may_fit = not KEYWORDS[name] and name:sub(1, #prefix) == prefix
    if may_fit and (separator ~= ":" or type(introspection.get(owner, name)) == "function") then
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
