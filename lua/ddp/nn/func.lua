--- Modules as functions of their parameters.
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local registry = require("ddp.nn.registry")
local stand_ins = require("ddp.nn.stand_ins")
local tree = require("ddp.nn.tree")

local func = {}

local check = checks("functional_call")

--- By name, the table that holds its tensor.
---@param given any a table of tensors by name, or a list of such tables
---@return table<string, table>
local function sources_of(given)
  local sources, expected = {}, "a table of tensors by name, or a list of such tables"
  check:that("the second argument", given, type(given) == "table" and not registry.record_of(given), expected)
  for _, source in ipairs(type(given[1]) == "table" and given or { given }) do
    for name, tensor in pairs(check:that("each entry of the list", source, type(source) == "table", "a table")) do
      check:that("each key", name, type(name) == "string", "a name, as named_parameters gives")
      check:tensor(name, tensor)
      if sources[name] then
        errors.raise("functional_call: %s is given twice", name)
      end
      sources[name] = source
    end
  end
  return sources
end

--- Every place in the model that holds a parameter or a buffer: by its name, and all of them by the tensor's id.
---@param root ddp.nn.Record
---@return table<string, ddp.Tensor> by_name
---@return table<integer, { record: ddp.nn.Record, name: string }[]> places
local function index_members(root)
  local by_name, places, seen = {}, {}, {}
  tree.traverse(root, function(record, prefix, members)
    for _, member in ipairs(members) do
      if member.kind ~= "module" then
        local id = member.value.id
        by_name[prefix .. member.name], places[id] = member.value, places[id] or {}
        places[id][#places[id] + 1] = not seen[record] and { record = record, name = member.name } or nil
      end
    end
    seen[record] = true
  end, true)
  return by_name, places
end

--- The place of a tensor that is a field but no member.
---@param root ddp.nn.Record
---@param name string
---@return { record: ddp.nn.Record, name: string }
local function plain_place(root, name)
  local path, field = name:match("^(.-)%.?([^.]*)$")
  local record = tree.module_at(root, path)
  if not (record and handle.is_tensor(rawget(record.fields, field))) then
    errors.raise("functional_call: %s has no parameter, buffer or tensor named %s", root.class.class_name, name)
  end
  return { record = record, name = field }
end

--- A buffer that the call has assigned anew goes back to the caller's table.
---@param given table<ddp.nn.StandIn, { source: table, name: string }>
---@param ... any
---@return any ...
local function write_back(given, ...)
  for entry, place in pairs(given) do
    place.source[place.name] = entry.value
  end
  return ...
end

--- Calls a module with other tensors in the place of some of its parameters and buffers, and leaves it as it was.
--- Gradients of any order flow to those tensors. One name of a tied parameter stands for all of them.
---@param module ddp.nn.Module wrapped or not
---@param tensors_by_name table<string, ddp.Tensor> or a list of such tables; names are those of named_parameters
---@param ... any the module's arguments
---@return any ...
function func.functional_call(module, tensors_by_name, ...)
  local root = registry.record_of(module)
  check:that("module", module, root, "a module")
  ---@cast root ddp.nn.Record
  local sources, members, places = sources_of(tensors_by_name), index_members(root)
  local list, given, names = {}, {}, {}
  for name, source in pairs(sources) do
    local id = members[name] and members[name].id
    local other = names[id]
    if other and sources[other][other] ~= source[name] then
      local first, second = name < other and name or other, name < other and other or name
      errors.raise("functional_call: %s and %s are tied, but were given two tensors; give only one", first, second)
    end
    for position, place in ipairs(other and {} or places[id] or { plain_place(root, name) }) do
      local holder, key = tree.slot(place.record, place.name)
      list[#list + 1] = { holder = holder, key = key, value = source[name] }
      given[list[#list]] = position == 1 and { source = source, name = name } or nil
    end
    names[id or name] = name
  end
  return write_back(given, stand_ins.run(list, root.module --[[@as function]], ...))
end

return func
