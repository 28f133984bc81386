--- Finds the tensors and the objects in the table that the user gives, at any depth of plain tables. In this folder,
--- an object is any value with a `state_dict` method.
local class = require("ddp.nn.class")
local codec = require("ddp.checkpoint.codec")
local generator = require("ddp.internal.generator")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local optim_class = require("ddp.optim.class")
local registry = require("ddp.nn.registry")

local discovery = {}

---@class ddp.checkpoint.Found
---@field path string such as "optimizers.1"
---@field value any
---@field key any within its table
---@field parent ddp.checkpoint.Found? that table

--- The lists have the same order on all ranks.
---@param given table
---@param is_strict boolean whether to refuse values that cannot be stored
---@return ddp.checkpoint.Found[] objects
---@return ddp.checkpoint.Found[] tensors
function discovery.find(given, is_strict)
  local found, tensors, tables, seen = {}, {}, { { value = given } }, { [given] = true }
  for _, parent in ipairs(tables) do
    for _, key in ipairs(codec.sorted_keys(parent.value, is_strict and (parent.path or "the table") or nil)) do
      local value = rawget(parent.value, key)
      if not codec.is_key(value) and not seen[value] then
        local entry = { path = codec.name_within(parent.path, key), value = value, key = key, parent = parent }
        local list = handle.is_tensor(value) and tensors
          or init_snapshot.has_state_dict(value) and found
          or codec.is_plain_table(value) and tables
        if list then
          list[#list + 1], seen[value] = entry, list == tables
        elseif is_strict then
          codec.refuse(entry.path, value)
        end
      end
    end
  end
  return found, tensors
end

--- The objects in a module's fields, with paths from the module. Submodules and generators are stored with it anyway.
---@param record ddp.nn.Record
---@return ddp.checkpoint.Found[]
function discovery.held_by(record)
  local held = {}
  for _, entry in ipairs((discovery.find(init_snapshot.fields_of(record), false))) do
    local value = entry.value
    local is_class = class.is_class(value) or optim_class.is_class(value) or rawget(value, "__index") == value
    if not (is_class or registry.record_of(value) or generator.is_generator(value)) then
      held[#held + 1] = entry
    end
  end
  return held
end

--- What another table holds in the same place.
---@param root table
---@param entry ddp.checkpoint.Found
---@return any
function discovery.counterpart(root, entry)
  if not entry.parent then
    return root
  end
  local parent = discovery.counterpart(root, entry.parent)
  if type(parent) == "table" then
    return parent[entry.key]
  end
  return nil
end

---@param list { path: string }[]
---@return string
function discovery.paths(list)
  local paths = {}
  for position, entry in ipairs(list) do
    paths[position] = entry.path
  end
  return "{" .. table.concat(paths, ", ") .. "}"
end

return discovery
