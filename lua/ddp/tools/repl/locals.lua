--- Compiles chunks so that their top-level locals live on, as if all the chunks were one file.
---
--- After each top-level `local` statement, a chunk hands over a closure for each new variable. A later chunk that names
--- the variable gets it as an upvalue, which is joined to that closure's. So old closures and new code share it.
local class_origin = require("ddp.nn.class_origin")
local tokenize = require("ddp.tools.repl.tokens")

local locals = {}

--- For each name, a function whose one upvalue is the variable.
---@type table<string, function>
local cells = {}

---@param name string
---@param cell function
local function keep(name, cell)
  -- `_` is for the last result.
  cells[name] = name ~= "_" and cell or nil
end

---@param token ddp.repl.Lexeme
---@return boolean
local function ends_operand(token)
  return token.kind == "name" or token.kind == "literal" or token.text == "end" or token.text:find("^[%])}]$") ~= nil
end

---@param token ddp.repl.Lexeme
---@return boolean
local function can_follow_operand(token)
  if token.kind == "name" or token.kind == "keyword" then
    return token.text == "and" or token.text == "or"
  end
  return token.text ~= ";" and token.text ~= "::"
end

---@param tokens ddp.repl.Lexeme[]
---@param start integer the position of a top-level `local`
---@return string[] names
---@return integer last the position of the statement's last token
local function read_declaration(tokens, start)
  local last = start + 1
  if tokens[last].text == "function" then
    while tokens[last].depth > 0 do
      last = last + 1
    end
    return { tokens[start + 2].text }, last
  end
  local names = { tokens[last].text }
  while tokens[last + 1] and tokens[last + 1].text == "," do
    last = last + 2
    names[#names + 1] = tokens[last].text
  end
  if tokens[last + 1] and tokens[last + 1].text == "=" then
    repeat
      last = last + 1
      local token, following = tokens[last], tokens[last + 1]
    until not following or (token.depth == 0 and ends_operand(token) and not can_follow_operand(following))
  end
  return names, last
end

--- Adds no line, so messages keep their numbers.
---@param source string
---@param tokens ddp.repl.Lexeme[]
---@return string
local function with_handovers(source, tokens)
  local parts, copied = {}, 0
  for position, token in ipairs(tokens) do
    if token.text == "local" and token.depth == 0 then
      local names, last = read_declaration(tokens, position)
      parts[#parts + 1], copied = source:sub(copied + 1, tokens[last].last), tokens[last].last
      for _, name in ipairs(names) do
        parts[#parts + 1] = (" do __keep(%q, function() return %s end) end "):format(name, name)
      end
    end
  end
  return table.concat(parts) .. source:sub(copied + 1)
end

---@param tokens ddp.repl.Lexeme[]
---@return string
local function earlier_names(tokens)
  local names, is_listed = "", {}
  for _, token in ipairs(tokens) do
    if cells[token.text] and not is_listed[token.text] then
      names, is_listed[token.text] = names .. ", " .. token.text, true
    end
  end
  return names
end

--- As loadstring.
---@param source string
---@param chunk_name string
---@return function?
---@return string? problem
function locals.compile(source, chunk_name)
  local chunk, problem = loadstring(source, chunk_name)
  if not chunk or source:sub(1, 1) == "\27" then
    return chunk, problem
  end
  local tokens = tokenize(source)
  local form = "local __keep%s = ... return function(...) %s\nend"
  chunk, problem = loadstring(form:format(earlier_names(tokens), with_handovers(source, tokens)), chunk_name)
  if not chunk then
    return nil, problem
  end
  local body = chunk(keep)
  for position = 1, debug.getinfo(body, "u").nups do
    local cell = cells[debug.getupvalue(body, position)]
    if cell then
      debug.upvaluejoin(body, position, cell, 1)
    end
  end
  return class_origin.declare_chunk(body)
end

--- The value of every name that a line can use.
---@return table<string, any>
function locals.environment()
  local environment = setmetatable({}, getmetatable(_G))
  for name, value in pairs(_G) do
    rawset(environment, name, value)
  end
  for name, cell in pairs(cells) do
    rawset(environment, name, (select(2, debug.getupvalue(cell, 1))))
  end
  return environment
end

return locals
