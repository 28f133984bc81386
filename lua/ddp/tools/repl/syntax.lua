--- What an entry at the prompt means: statements, which may end in expressions to show.
local tokenize = require("ddp.tools.repl.tokens")

local syntax = {}

--- An entry as statements and the expressions after its last top-level semicolon.
---@param entry string
---@return string statements
---@return string expressions
local function split(entry)
  local cut = 0
  for _, token in ipairs(tokenize(entry)) do
    cut = token.text == ";" and token.depth == 0 and token.last or cut
  end
  return entry:sub(1, cut), entry:sub(cut + 1)
end

--- The source of a chunk that runs an entry and returns what it should show.
---@param entry string
---@return string source
---@return boolean is_unfinished whether more lines could make it valid
function syntax.source_of(entry)
  entry = entry:gsub("^%s*=([^=])", "%1") -- Lua's own prompt asks for a value with =.
  local statements, expressions = split(entry)
  local as_expression, expression_problem = loadstring(statements .. " return " .. expressions .. "\n")
  if as_expression and #tokenize(expressions) > 0 then
    -- A tail call would leave no line on the stack for messages to name.
    return ("%s return (function(...) return ... end)(%s\n)"):format(statements, expressions), false
  end
  local as_statement, statement_problem = loadstring(entry .. "\n")
  local function is_at_end(problem)
    return problem ~= nil and problem:find("near '<eof>'$") ~= nil
  end
  return entry, not as_statement and (is_at_end(statement_problem) or is_at_end(expression_problem))
end

--- Whether a line can only be the rest of the one before it, as `:sum()` is.
---@param line string
---@return boolean
function syntax.continues(line)
  local first = tokenize(line)[1]
  local text = first and first.text or ""
  return text == "and" or text == "or" or text == ".." or text:find("^[-+*/^%%.:]$") ~= nil
end

return syntax
