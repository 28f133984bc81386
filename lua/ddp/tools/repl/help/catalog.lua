--- Every public name, found by walking the library from `ddp`. Requiring this loads all of it.
local class = require("ddp.nn.class")
local ddp = require("ddp")
local introspection = require("ddp.tools.repl.introspection")
local public_names = require("ddp.internal.names")
local tensor_methods = require("ddp.tensor")

---@class ddp.help.Catalog
---@field names string[] as a script spells them: "ddp.cat", "nn.Linear", "F.relu", and "x:sum" for a tensor's method
---@field values table<string, any>
---@field names_of table<any, string[]>
local catalog = { names = {}, values = {}, names_of = {} }

--- Whether a public value is a table of further names.
---@param value any
---@return boolean
function catalog.is_namespace(value)
  return type(value) == "table" and not class.is_class(value) and not introspection.metafield(value, "__call")
end

---@param name string
---@param value any
local function add(name, value)
  if type(value) == "nil" then
    return
  end
  name = public_names.SHORT[name] or name
  local is_new = not catalog.names_of[value]
  catalog.values[name], catalog.names_of[value] = value, catalog.names_of[value] or {}
  table.insert(catalog.names, name)
  table.insert(catalog.names_of[value], name)
  if is_new and catalog.is_namespace(value) then
    for _, key in ipairs(introspection.names(value)) do
      add(name .. "." .. key, introspection.get(value, key))
    end
  end
end

for _, key in ipairs(introspection.names(tensor_methods)) do
  add("x:" .. key, tensor_methods[key])
end
add("ddp", ddp)

---@param name string
---@return string
local function plain(name)
  return (name:match("[^.:]*$"):lower():gsub("_", ""))
end

local MOST_SUGGESTIONS = 8

--- The public names that look like `wanted`, the closest first.
---@param wanted string
---@return string[]
function catalog.near(wanted)
  local word, scores, found = plain(wanted:sub(-60)), {}, {}
  for _, name in ipairs(catalog.names) do
    local other = plain(name)
    local score = public_names.distance(word, other)
    local is_close = score <= math.min(2, #word / 3) or (#word > 2 and other:find(word, 1, true))
    if is_close and catalog.names_of[catalog.values[name]][1] == name then
      found[#found + 1], scores[name] = name, score
    end
  end
  table.sort(found, function(first, second)
    return scores[first] < scores[second] or (scores[first] == scores[second] and first < second)
  end)
  return { unpack(found, 1, math.min(#found, MOST_SUGGESTIONS)) }
end

return catalog
