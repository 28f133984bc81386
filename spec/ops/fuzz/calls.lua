--- Draws whole calls as Lua source. Half of an operator's come from its signature. The others are cases of the
--- catalogue with an argument or two replaced, which get further into operators that want several shapes to agree.
local arguments = require("ddp.internal.arguments")
local catalogue = require("spec.ops.table.catalogue")
local inputs = require("spec.ops.table.inputs")
local values = require("spec.ops.fuzz.values")

local calls = {}

local pick = values.pick
local ANY = { kind = "Any" }

local function source_of(value)
  if type(value) == "number" then
    return value == math.huge and "1/0" or tostring(value)
  elseif type(value) ~= "table" then
    return type(value) == "string" and ("%q"):format(value) or tostring(value)
  elseif value.source then
    return value.source
  end
  local items = {}
  for position, item in ipairs(value) do
    items[position] = source_of(item)
  end
  return "{" .. table.concat(items, ", ") .. "}"
end

local function joined(positional, keywords)
  local items = {}
  for name, source in pairs(keywords) do
    items[#items + 1] = ("[%q] = %s"):format(name, source)
  end
  table.sort(items)
  positional[#positional + 1] = items[1] and "{" .. table.concat(items, ", ") .. "}"
  return table.concat(positional, ", ")
end

local function from_signature(parameters)
  local context, positional, keywords = values.context(), {}, {}
  for position, parameter in ipairs(parameters) do
    if not parameter.is_optional and #positional == position - 1 then
      positional[position] = values.argument(parameter, context)
    elseif math.random() < 0.4 then
      keywords[parameter.name] = values.argument(parameter, context)
    end
  end
  return joined(positional, keywords)
end

local function from_case(case, parameters)
  local real = pick("float32 float32 float32 float64 bfloat16 float16 int64")
  local old, new = pick("1 2 3 4 5"), pick("0 1 17 2^31")
  local resizes, size = math.random() < 0.3, tonumber(pick("3 3 1 0"))
  local given = inputs.realise(case, new == "2^31" and resizes and 0 or size, function(kind, shape)
    local dtype = ({ int64 = "int64", index = "int64", bool = "bool" })[kind] or real
    local sizes = resizes and source_of(shape):gsub("%f[%d]" .. old .. "%f[%D]", new) or source_of(shape)
    local form = kind == "constant" and "plain" or pick("result result leaf transposed expanded gapped extreme")
    local usual = ("%s(%s, %q)"):format(form, sizes, dtype)
    return setmetatable({ source = math.random() < 0.85 and usual or values.tensor(sizes, dtype) }, {})
  end)
  local keywords, positional = {}, {}
  for name, value in pairs(arguments.is_keywords(given[#given]) and table.remove(given) or {}) do
    keywords[name] = source_of(value)
  end
  for position, value in ipairs(given) do
    positional[position] = source_of(value)
  end
  for _ = 1, math.random(0, 2) do
    local position = math.random(math.max(#parameters, #positional, 1))
    local parameter = parameters[position] or ANY
    if position <= #positional or not parameter.name then
      positional[math.min(position, #positional + 1)] = values.argument(parameter, values.context())
    else
      keywords[parameter.name] = values.argument(parameter, values.context())
    end
  end
  return joined(positional, keywords)
end

local HOMES = { method = "methods.", functional = "ddp.nn.functional.", ["function"] = "ddp.", linalg = "ddp.linalg." }

local function operator_call(name)
  local parameters, case = catalogue.parameters(name), pick(catalogue.cases[name] or { false })
  local given = type(case) == "table" and (math.random() < 0.5 or not parameters[1]) and from_case(case, parameters)
    or from_signature(parameters[1] and parameters or { { kind = "Tensor" }, { kind = "Any" } })
  return ("%s%s(%s)"):format(HOMES[select(2, catalogue.find(name))], name:gsub("^linalg_", ""), given)
end

--- The names that a constructor takes, as its error for an unknown one lists them.
local function keywords_of(constructor)
  local _, message = pcall(constructor, { no_such_option = true })
  local names = {}
  for name in (tostring(message):match("it takes (.*)") or ""):gmatch("[%w_]+") do
    names[#names + 1] = name
  end
  return names
end

local function required_count(constructor)
  for count = 0, 3 do
    if pcall(constructor, unpack({ 2, 2, 2 }, 1, count)) then
      return count
    end
  end
  return 0
end

local function layer_call(name, constructor)
  local context, positional, keywords, names = values.context(), {}, {}, keywords_of(constructor)
  for position = 1, math.random() < 0.9 and required_count(constructor) or math.random(0, 5) do
    positional[position] = math.random() < 0.85 and "2" or values.argument(ANY, context)
  end
  for _ = 1, #names > #positional and math.random(0, 2) or 0 do
    local keyword = names[math.random(#positional + 1, #names)]
    local takes_flag = pcall(constructor, unpack({ 2, 2, 2, { [keyword] = true } }, 4 - required_count(constructor)))
    keywords[keyword] = values.argument({ kind = takes_flag and "Bool" or pick("Int Int Number Any") }, context)
    -- Thousands of layers are a proper request, which takes minutes.
    keywords.num_layers = keywords.num_layers and pick("1 2 3 0 -1 0.5 0/0 1/0 true")
  end
  local shape, given = pick("{2,2} {2,2,2} {2,2,2} {2,2,2,2} {2,2,2,2} {0,2,2} {2,0,2}"), {}
  for position = 1, name == "MultiheadAttention" and 3 or tonumber(pick("1 1 1 1 1 2")) do
    given[position] = values.tensor(shape, name == "Embedding" and "int64" or "float32")
  end
  return ("through(ddp.nn.%s(%s), %s)"):format(name, joined(positional, keywords), table.concat(given, ", "))
end

local function indexing_call(assigns)
  local context, items = values.context(), {}
  for position = 1, math.random(0, 3) do
    items[position] = values.argument({ kind = pick("Dim Dim Dims Ints Tensor") }, { dtype = pick("int64 bool") })
  end
  local key = #items == 1 and math.random() < 0.5 and items[1] or "{" .. table.concat(items, ", ") .. "}"
  local tensor = values.tensor(context.shape, context.dtype)
  if assigns then
    local value = values.argument({ kind = "Operand" }, context)
    return ("(function(x) x[%s] = %s; return x end)(%s)"):format(key, value, tensor)
  end
  return ("%s[%s]"):format(tensor, key)
end

--- A list of { name, draw }, where draw() returns the source of an expression.
function calls.targets()
  local targets = {}
  local function add(name, draw, ...)
    local rest = { ... }
    targets[#targets + 1] = {
      name = name,
      draw = function()
        return draw(unpack(rest))
      end,
    }
  end
  for _, name in ipairs(catalogue.public_names()) do
    add(name, operator_call, name)
  end
  add("indexing", indexing_call, false)
  add("assignment", indexing_call, true)
  local nn, count = require("ddp").nn, #targets
  local tablex, files = require("pl.tablex"), getmetatable(nn).lazy
  for name, module in tablex.sort(tablex.union(files[1], files[2])) do
    if module:find("^ddp%.nn%.layers%.") then
      add(name, layer_call, name, nn[name])
    end
  end
  assert(#targets > count, "no layer was found")
  return targets
end

return calls
