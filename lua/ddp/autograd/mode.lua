--- Whether operators record the graph.
local checks = require("ddp.internal.checks")
local native = require("ddp.internal.native")
local unwind = require("ddp.internal.unwind")

local C = native.C

local mode = {}

---@param enabled boolean
---@param fn function
---@param ... any
---@return any ...
function mode.with(enabled, fn, ...)
  local previous = C.ddp_grad_enabled()
  C.ddp_set_grad_enabled(enabled)
  return unwind.finally(C.ddp_set_grad_enabled, previous, fn, ...)
end

--- Calls `fn` without recording gradients, and returns its results.
---@param fn function
---@param ... any its arguments
---@return any ...
function mode.no_grad(fn, ...)
  return mode.with(false, checks("no_grad"):callable("fn", fn), ...)
end

--- Calls `fn` with gradients recorded, even inside no_grad.
---@param fn function
---@param ... any its arguments
---@return any ...
function mode.enable_grad(fn, ...)
  return mode.with(true, checks("enable_grad"):callable("fn", fn), ...)
end

--- Whether operators record the graph.
---@return boolean
function mode.is_grad_enabled()
  return C.ddp_grad_enabled()
end

return mode
