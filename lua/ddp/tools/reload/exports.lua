--- Moves what a reloaded file returned into the table that `require` handed out before.
local TableSnapshot = require("ddp.internal.table_snapshot")
local class = require("ddp.nn.class")
local init_snapshot = require("ddp.nn.init_snapshot")
local paths = require("ddp.internal.paths")

local exports = {}

--- The names under which a file has been required, in order.
---@param path string its real path
---@return string[]
function exports.names_of(path)
  local names = {}
  for name in pairs(package.loaded) do
    local found = type(name) == "string" and not package.preload[name] and package.searchpath(name, package.path)
    names[#names + 1] = found and paths.real(found) == path and name or nil
  end
  table.sort(names)
  return names
end

--- The file's new functions know the new table. They must share the old one with everybody else.
---@param waiting any[] where the search for references starts
---@param source string the file's chunk name
---@param new table
---@param old table
local function redirect(waiting, source, new, old)
  local seen = {}
  local function visit(value)
    local is_own_function = type(value) == "function" and debug.getinfo(value, "S").source == source
    if (is_own_function or type(value) == "table") and not seen[value] then
      seen[value] = true
      waiting[#waiting + 1] = (is_own_function or init_snapshot.is_state_table(value)) and value or nil
    end
  end
  while waiting[1] do
    local holder = table.remove(waiting)
    if type(holder) == "function" then
      for position = 1, debug.getinfo(holder, "u").nups do
        local _, value = debug.getupvalue(holder, position)
        debug.setupvalue(holder, position, rawequal(value, new) and old or value)
        visit(value)
      end
    else
      for key, value in next, holder do
        rawset(holder, key, rawequal(value, new) and old or value)
        visit(value)
      end
      visit(debug.getmetatable(holder))
    end
  end
end

---@param value any
---@return boolean
local function is_plain(value)
  return type(value) == "table" and not class.is_class(value) and not init_snapshot.has_state_dict(value)
end

--- Returns what stands for the file from now on: `old` with new contents if both are plain tables, or else `new`.
---@param old any
---@param new any
---@param source string the file's chunk name
---@param classes ddp.nn.Module[] those that the file defined
---@return any
function exports.merge(old, new, source, classes)
  if rawequal(old, new) or not (is_plain(old) and is_plain(new)) then
    return new
  end
  local roots = { new }
  for _, made in ipairs(classes) do
    roots[#roots + 1] = getmetatable(made).assigned
  end
  redirect(roots, source, new, old)
  TableSnapshot.overwrite(old, new)
  debug.setmetatable(old, debug.getmetatable(new))
  return old
end

return exports
