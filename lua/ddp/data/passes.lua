--- The pass that is now fetching a batch; a pass is one run of a loader through an epoch. A data set that is wrapped in
--- another, such as a subset, finds the seed and the epoch here.
local unwind = require("ddp.internal.unwind")

local passes = {}

---@type ddp.data.Pass?
local current

---@param pass ddp.data.Pass?
local function set(pass)
  current = pass
end

---@return ddp.data.Pass?
function passes.current()
  return current
end

--- Calls `fn(...)` with `pass` as the current one.
---@param pass ddp.data.Pass
---@param fn function
---@param ... any
---@return any ...
function passes.during(pass, fn, ...)
  local outer = current
  current = pass
  return unwind.finally(set, outer, fn, ...)
end

return passes
