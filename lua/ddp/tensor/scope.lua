--- Frees, when a function ends, the handles that it made and that nothing needs any more.
---
--- A handle is needed if it can be reached, through tables and upvalues, from the function's results or from a root
--- (see handle.keep). Only handles go: the engine keeps what graphs and gradients refer to.
local checks = require("ddp.internal.checks")
local handle = require("ddp.internal.handle")
local unwind = require("ddp.internal.unwind")

--- Globals and loaded modules lead to everything, so the search stops there.
---@return table<any, boolean>
local function boundaries()
  local seen = { [_G] = true, [package.loaded] = true }
  for _, module in next, package.loaded do
    seen[module] = true
  end
  return seen
end

---@param source table
---@param visit fun(value: any)
---@param seen table<any, boolean>
local function visit_entries(source, visit, seen)
  local metatable = debug.getmetatable(source)
  local weakness = metatable and rawget(metatable, "__mode") or ""
  local has_keys, has_values = not weakness:find("k"), not weakness:find("v")
  if handle.scope_roots[source] and rawget(source, "class") then
    seen[rawget(source, "class")] = true -- A module's methods are not its state.
  end
  for key, value in next, source do
    visit(has_keys and key)
    visit(has_values and value)
  end
end

--- Returns the set of all that the roots lead to.
---@param roots table
---@return table<any, boolean>
local function reachable(roots)
  local seen, waiting = boundaries(), { roots }
  local function visit(value)
    local kind = type(value)
    if kind == "cdata" then
      seen[value] = true
    elseif (kind == "table" or kind == "function") and not seen[value] then
      seen[value], waiting[#waiting + 1] = true, value
    end
  end
  for root in next, handle.scope_roots do
    seen[root], waiting[#waiting + 1] = true, root
  end
  while waiting[1] do
    local source = table.remove(waiting)
    if type(source) == "table" then
      visit_entries(source, visit, seen)
    else
      for position = 1, debug.getinfo(source, "u").nups do
        visit((select(2, debug.getupvalue(source, position))))
      end
    end
  end
  return seen
end

---@param outer table<ddp.Tensor, boolean>?
---@param succeeded boolean
---@param ... any
---@return any ...
local function close(outer, succeeded, ...)
  local made = handle.collect_into(outer) or {}
  local needed = next(made) and reachable({ ... }) or {}
  for tensor in next, made do
    if not needed[tensor] then
      handle.free(tensor)
    elseif outer then
      outer[tensor] = true
    end
  end
  if not succeeded then
    unwind.resume((...))
  end
  return ...
end

local WEAK_KEYS = { __mode = "k" }

---@param fn function
---@param ... any its arguments
---@return any ...
return function(fn, ...)
  checks("scope"):callable("fn", fn)
  -- Weak, so that the collector still frees what a long loop inside leaves behind.
  local outer = handle.collect_into(setmetatable({}, WEAK_KEYS))
  return close(outer, xpcall(fn, unwind.note, ...))
end
