--- The public functions, and the cases for each.
---
--- A file in cases/ lists groups: the names of functions, and then their cases. A case is a list of arguments, with
--- tensors as in inputs.lua, and its values are compared with PyTorch's in pytorch.txt. Its string keys are:
---
---   reads     the result's shape or Lua value depends on the elements, so a GPU has to hand some over
---   row_major the function refuses, or tells apart, a transposed input
---   flat      the result has no gradient though it depends on reals
---
--- A function in place of a case is a spec of its own, for what PyTorch cannot say: random draws and settings.
local aliases = require("ddp.internal.aliases")
local ddp = require("ddp")
local introspection = require("ddp.tools.repl.introspection")
local operators = require("ddp.internal.operators")

local catalogue = { cases = {}, names = {} }

local files = require("pl.dir").getfiles("spec/ops/table/cases", "*.lua")
table.sort(files)
for _, file in ipairs(files) do
  for _, group in ipairs(require("spec.ops.table.cases." .. file:match("([%w_]+)%.lua$"))) do
    for name in group[1]:gmatch("%S+") do
      if not catalogue.cases[name] then
        catalogue.cases[name], catalogue.names[#catalogue.names + 1] = {}, name
      end
      for position = 2, #group do
        table.insert(catalogue.cases[name], group[position])
      end
    end
  end
end

-- An in-place form without cases of its own is held to its operator.
for name, operator in require("pl.tablex").sort(operators.declared) do
  local ordinary = operator.help:match("^([%w_]+), in place%.$")
  if ordinary and not catalogue.cases[name] then
    catalogue.names[#catalogue.names + 1] = name
    catalogue.cases[name] = {
      function()
        require("spec.ops.table.in_place")(ordinary, catalogue.cases[ordinary])
      end,
    }
  end
end

--- Returns the function, and where PyTorch has it. "F.unfold" tells that function from the method.
function catalogue.find(name)
  if name == "F.unfold" then
    return ddp.nn.functional.unfold, "functional"
  end
  local method = name ~= "where" and operators.methods[name]
  if method then
    return method, "method"
  elseif name:find("^linalg_") then
    return ddp.linalg[name:match("_(.*)")], "linalg"
  elseif introspection.get(ddp.nn.functional, name) then
    return ddp.nn.functional[name], "functional"
  end
  return ddp[name], "function"
end

--- The names of the public operators, and of the tensor functions that are written in Lua, in order.
function catalogue.public_names()
  local found, names = { tensor = true }, {}
  for name, operator in pairs(operators.declared) do
    found[name] = operator.exposure ~= 0 or nil
  end
  for _, functions in ipairs({ operators.methods, ddp.nn.functional }) do
    for name in pairs(functions) do
      found[name] = not aliases[name:gsub("_$", "")] or nil
    end
  end
  for name in pairs(found) do
    names[#names + 1] = name
  end
  table.sort(names)
  return names
end

--- The parameters of an operator, each with its name, type and choices. None for a function that is written in Lua.
function catalogue.parameters(name)
  local operator, parameters = operators.declared[name], {}
  for declaration in (operator and operator.signature or ""):gmatch("[^,]+") do
    local kind, marks, parameter = declaration:match("^%s*([%w_{|}]+)([?.]*)%s+([%w_]+)")
    local choices = {}
    for choice in (kind:match("^{(.*)}$") or ""):gmatch("[^|]+") do
      choices[#choices + 1] = choice
    end
    parameters[#parameters + 1] = {
      name = parameter,
      kind = choices[1] and "Choice" or kind,
      choices = choices,
      is_optional = marks:find("?", 1, true) or declaration:find("=", 1, true),
    }
  end
  return parameters
end

return catalogue
