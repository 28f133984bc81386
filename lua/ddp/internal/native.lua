--- The C engine, through the declarations generated from ddp.h.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")

ffi.cdef(require("ddp.internal.declarations"))

---@type table<string, any>
local C = ffi.C

local native = { C = C }

--- Raises the engine's last error unless `status` is DDP_OK.
---@param status any
function native.check(status)
  if status ~= C.DDP_OK then
    C.ddp_set_site(nil)
    errors.raise(ffi.string(C.ddp_last_error()))
  end
end

return native
