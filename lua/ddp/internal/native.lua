--- The C engine, through the declarations generated from ddp.h.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")

ffi.cdef(require("ddp.internal.declarations"))

---@type table<string, any>
local C = ffi.C

local native = { C = C }

--- What scripts call the operators behind fields and constructors.
local PUBLIC_NAMES = {
  _dist_cat = "dist.cat",
  _dist_split = "dist.split",
  _make_parameter = "Parameter",
  _set_data_ = "data",
  _set_grad = "grad",
}

--- Raises the engine's last error unless `status` is DDP_OK.
---@param status any
function native.check(status)
  if status ~= C.DDP_OK then
    C.ddp_set_site(nil)
    errors.raise((ffi.string(C.ddp_last_error()):gsub("^_[%w_]+", PUBLIC_NAMES)))
  end
end

return native
