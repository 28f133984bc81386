--- Suggests the Lua spelling when a syntax error looks like Python.
local tokenize = require("ddp.tools.repl.tokens")

--- The patterns see tokens between single spaces, with L for a literal.
local HINTS = {
  { "^ import ", 'a module is loaded by local name = require("name")' },
  { "^ from .* import ", 'a module is loaded by local name = require("name")' },
  { "^ def [%w_]+ %(", "a function is function name(x) ... end" },
  { "^ class [%w_]+ [(:]", 'a layer is local Name = nn.Module:extend("Name")' },
  { "^ with [%w_]", "a context is a function that takes one, as in ddp.no_grad(function() ... end)" },
  { " in range %(", "a counting loop is for i = 1, n do ... end" },
  { " ! = ", "not equal is ~=, and for tensors x:ne(y)" },
  { " %* %* ", "a power is x ^ y" },
  { " [-+*/] = ", "there is no += or the like: write x = x + y, or x:add_(y) in place" },
  { " @ ", "a matrix product is x:matmul(y)" },
  { "%[ [L ]*: [],L]", "a slice is a table, as in x[{ {}, { 2, 3 } }]" },
  { "[%w_%])] %[ [^][{(]*, ", "several indices go in a table, as in x[{ 1, 2 }]" },
  { "[=(] %[ ", "a list is { 1, 2 }" },
  { "%( [%w_]+ = [^=]", "keywords go in a last table, as in f(x, { name = value })" },
  { "%( [^{()]*, [%w_]+ = [^=]", "keywords go in a last table, as in f(x, { name = value })" },
}

--- A line to add to the message of an entry that does not compile, or "".
---@param entry string
---@return string
return function(entry)
  local words = {}
  for position, token in ipairs(tokenize(entry)) do
    words[position] = token.kind == "literal" and "L" or token.text
  end
  local text = " " .. table.concat(words, " ") .. " "
  for _, hint in ipairs(HINTS) do
    if text:find(hint[1]) then
      return "\nIn Lua, " .. hint[2] .. "."
    end
  end
  return ""
end
