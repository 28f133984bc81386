-- Prints each case as a Python expression, for make_fixture.py. Dimensions and positions are made to count from 0.
local arguments = require("ddp.internal.arguments")
local catalogue = require("spec.ops.table.catalogue")
local inputs = require("spec.ops.table.inputs")

local function python(value, counts_from_one)
  if type(value) == "table" and value.code then
    return value.code
  elseif type(value) == "table" then
    local items = {}
    for position, item in ipairs(value) do
      items[position] = python(item, counts_from_one)
    end
    return "[" .. table.concat(items, ", ") .. "]"
  elseif type(value) == "number" then
    return ("%.17g"):format(counts_from_one and value > 0 and value - 1 or value)
  elseif type(value) == "string" then
    return ("text(%q)"):format(value)
  end
  return value and "True" or "False"
end

local function tensor(kind, shape, elements)
  return setmetatable({ code = ("tensor(%q, %s, %s)"):format(kind, python(shape), python(elements)) }, {})
end

for _, name in ipairs(catalogue.names) do
  local parameters, counts_from_one = catalogue.parameters(name), { dim = true, ignore_index = true }
  for position, parameter in ipairs(parameters) do
    local counts = parameter.kind:find("^Dim") or counts_from_one[parameter.name]
    counts_from_one[position], counts_from_one[parameter.name] = counts, counts
  end
  for number, case in ipairs(catalogue.cases[name]) do
    for _, size in ipairs(type(case) == "table" and { 3, 0 } or {}) do
      local given, items = inputs.realise(case, size, tensor), {}
      local keywords = arguments.is_keywords(given[#given]) and table.remove(given) or {}
      for position, value in ipairs(given) do
        items[position] = python(value, counts_from_one[position])
      end
      for keyword, value in pairs(keywords) do
        items[#items + 1] = keyword .. "=" .. python(value, counts_from_one[keyword])
      end
      local _, home = catalogue.find(name)
      print(("%s %d %d\t%s\tfunction(%s)"):format(name, number, size, home, table.concat(items, ", ")))
    end
  end
end
