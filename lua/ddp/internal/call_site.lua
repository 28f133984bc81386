--- Tells the engine which line of the script is calling. It shows that line when ranks disagree on a collective, in
--- a profile, and in the report of an anomaly.
local errors = require("ddp.internal.errors")
local native = require("ddp.internal.native")
local unwind = require("ddp.internal.unwind")

local C = native.C

local call_site = {
  --- Finding the line is slow, so only collectives give theirs to the engine, unless this is set.
  for_all = false,
  --- How operators find it. The profiler replaces this, to measure what it costs.
  find = errors.call_site,
}

--- Calls a Lua function, such as an operator, whose collectives count as made at the script's line.
---@param fn function
---@param ... any its arguments
---@return any ...
function call_site.run(fn, ...)
  C.ddp_set_site(errors.call_site())
  return unwind.finally(C.ddp_set_site, nil, fn, ...)
end

--- Calls a function of ddp.h as from the given line.
---@param line string? such as "train.lua:31"
---@param fn function
---@param ... any its arguments
---@return integer status
function call_site.call_from(line, fn, ...)
  C.ddp_set_site(line)
  local status = fn(...)
  C.ddp_set_site(nil)
  return status
end

--- Calls a collective of ddp.h as from the script's line, and raises if it fails.
---@param fn function
---@param ... any its arguments
function call_site.collective(fn, ...)
  native.check(call_site.call_from(errors.call_site(), fn, ...))
end

return call_site
