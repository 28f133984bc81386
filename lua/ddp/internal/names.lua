--- Makes a name that the library's tables or a tensor lack an error, which offers the right one.
local errors = require("ddp.internal.errors")

local names = {}

--- The names that the prompt and the examples give to modules.
local SHORT = {
  ["ddp.nn"] = "nn",
  ["ddp.optim"] = "optim",
  ["ddp.dist"] = "dist",
  ["ddp.data"] = "data",
  ["nn.functional"] = "F",
}
names.SHORT = SHORT

--- The public tables that are loaded, by how a script writes what comes before a name: "ddp.", "F.", "x:".
---@type table<string, table>
local public = {}

--- How many letters must be changed, added, dropped or swapped to make one word of the other.
---@param first string
---@param second string
---@return integer
function names.distance(first, second)
  local rows = {}
  for row = 0, #first do
    rows[row] = { [0] = row }
    for column = 1, #second do
      local least = column
      if row > 0 then
        local change = first:byte(row) == second:byte(column) and 0 or 1
        least = math.min(rows[row - 1][column] + 1, rows[row][column - 1] + 1, rows[row - 1][column - 1] + change)
      end
      if row > 1 and column > 1 and first:sub(row - 1, row) == second:sub(column - 1, column):reverse() then
        least = math.min(least, rows[row - 2][column - 2] + 1)
      end
      rows[row][column] = least
    end
  end
  return rows[#first][#second]
end

--- Adds the names in a table, and those that it loads on first use, to a set.
---@param source table
---@param set table<string, boolean>
---@return table<string, boolean> set
local function add_names(source, set)
  for key in next, source do
    if type(key) == "string" and not key:find("^_") then
      set[key] = true
    end
  end
  for _, lazy in ipairs((getmetatable(source) or {}).lazy or {}) do
    add_names(lazy, set)
  end
  return set
end

---@param name string
---@return string
local function letters(name)
  return (name:sub(1, 60):lower():gsub("_", ""))
end

--- The closest name: the same one in another table, or else a similar one in this.
---@param prefix string
---@param wanted string
---@return string?
local function nearest(prefix, wanted)
  local best, least = nil, math.max(#wanted / 3, 1) + 0.5
  for place, source in pairs(public) do
    local is_own = place == prefix or (place == "x." and prefix == "x:")
    for name in pairs(add_names(source, {})) do
      local score = name == wanted and -1 or is_own and names.distance(letters(wanted), letters(name)) or math.huge
      if score < least or (best and score == least and place .. name < best) then
        best, least = place .. name, score
      end
    end
  end
  return best
end

--- Raises, unless the library itself is asking: it looks into users' values for fields such as `state_dict`.
--- Call it from an `__index` function, and not as a tail call.
---@param prefix string
---@param name any
function names.refuse(prefix, name)
  local asker = debug.getinfo(3, "S")
  if type(name) ~= "string" or (asker and errors.is_library(asker.source)) then
    return
  end
  local spelling = require("ddp.internal.pytorch_names")[prefix .. name]
  local near = not spelling and nearest(prefix, name)
  local subject = prefix == "x:" and "a tensor has no field or method " .. name or prefix .. name .. " does not exist"
  errors.raise("%s%s", subject, spelling and ": " .. spelling or near and "; did you mean " .. near .. "?" or "")
end

--- Lets `refuse` suggest a table's names.
---@param prefix string
---@param source table
function names.offer(prefix, source)
  public[prefix] = source
end

--- Whether an entry of a public table is a table of further names, as `nn.init` is.
---@param key any
---@param value any
---@return boolean
local function is_namespace(key, value)
  local metatable = type(value) == "table" and getmetatable(value)
  return type(key) == "string"
    and key:find("^%l") ~= nil
    and (metatable == nil or (metatable and metatable.lazy and not metatable.__call and not metatable.is_strict))
end

--- Has a public table, and the tables of names in it, refuse the names that they lack. What it loads on first use, it
--- must list in its metatable's `lazy`.
---@generic T: table
---@param title string
---@param source T
---@return T
function names.strict(title, source)
  local old = getmetatable(source) or {}
  local prefix = title .. "."
  local function adopted(key, value)
    return is_namespace(key, value) and names.strict(SHORT[prefix .. key] or prefix .. key, value) or value
  end
  local function index(_, key)
    local value = old.__index and old.__index(source, key)
    if type(value) == "nil" then
      names.refuse(prefix, key)
    end
    return (adopted(key, value))
  end
  names.offer(prefix, source)
  setmetatable(source, { lazy = old.lazy, is_strict = true, __index = index })
  for key, value in next, source do
    adopted(key, value)
  end
  return source
end

return names
