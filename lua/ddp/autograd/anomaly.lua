--- The search for the first NaN; see engine/dispatch/anomaly.h.
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local operators = require("ddp.internal.operators")
local unwind = require("ddp.internal.unwind")

---@param enabled boolean
local function set_enabled(enabled)
  call_site.for_all = enabled
  operators.set_anomaly_detection(enabled)
end

--- Calls `fn`, and raises at the first NaN that its forward or backward makes, naming the operator and its line.
--- It reads every result, so it is slow.
---@param fn function
---@param ... any its arguments
---@return any ...
return function(fn, ...)
  checks("detect_anomaly"):callable("fn", fn)
  local previous = call_site.for_all
  set_enabled(true)
  return unwind.finally(set_enabled, previous, fn, ...)
end
