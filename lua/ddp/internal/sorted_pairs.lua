--- Replaces `pairs` with one that has the same order in every process: numbers, strings and booleans, each sorted, and
--- then other keys. LuaJIT's own order changes from run to run, so a vocabulary numbered with it would differ by rank.
---
--- The library's hot paths loop with `next`, which does not pay for sorting.
local next, rawget, type, unsorted_pairs = next, rawget, type, pairs

local KINDS = { number = 1, string = 2, boolean = 3 }
local OTHER = 4

---@param keys number[]|string[]
local function sort(keys)
  for position = 2, #keys do
    if keys[position - 1] > keys[position] then
      table.sort(keys)
      return
    end
  end
end

---@param source table
---@return any[]
local function sorted_keys(source)
  local by_kind = {}
  for key in next, source do
    local kind = KINDS[type(key)] or OTHER
    local keys = by_kind[kind] or {}
    by_kind[kind], keys[#keys + 1] = keys, key
  end
  local all
  for kind = 1, OTHER do
    local keys = by_kind[kind]
    if keys then
      if kind < KINDS.boolean then
        sort(keys)
      elseif kind == KINDS.boolean and #keys == 2 then
        keys = { false, true }
      end
      all = all and table.move(keys, 1, #keys, #all + 1, all) or keys
    end
  end
  return all or by_kind
end

--- As with LuaJIT's, a loop may assign to the fields that exist, and clear them.
---@param ... any
---@return function step
---@return any state
---@return any first
function pairs(...) -- luacheck: ignore 121
  local source = ...
  if type(source) ~= "table" or unsorted_pairs(source) ~= next then
    return unsorted_pairs(...)
  end
  local keys, position = sorted_keys(source), 0
  local function step()
    while true do
      position = position + 1
      local key = keys[position]
      if type(key) == "nil" then
        return nil
      end
      local value = rawget(source, key)
      if type(value) ~= "nil" then
        return key, value
      end
    end
  end
  return step, source, nil
end
