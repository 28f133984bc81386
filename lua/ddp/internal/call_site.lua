local errors = require("ddp.internal.errors")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

---@param succeeded boolean
---@param ... any
---@return any ...
local function leave(succeeded, ...)
  C.ddp_set_site(nil)
  if not succeeded then
    unwind.resume((...))
  end
  return ...
end

--- Calls an operator whose collectives other ranks should see as made at the user's line.
---@param operator function
---@param ... any
---@return any ...
return function(operator, ...)
  C.ddp_set_site(errors.site())
  return leave(xpcall(operator, unwind.note, ...))
end
