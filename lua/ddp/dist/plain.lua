--- Collectives on plain Lua values. `name` is the call that the user made, and must agree between ranks.
local errors = require("ddp.errors")
local ffi = require("ffi")
local native = require("ddp.native")

local C = native.C

local plain = {}

local cell = ffi.new("double[1]")

--- Calls a collective of the engine's, which other ranks see as made at the user's line.
---@param collective function
---@param ... any
function plain.call(collective, ...)
  C.ddp_set_site(errors.site())
  local status = collective(...)
  C.ddp_set_site(nil)
  native.check(status)
end

---@param name string
---@param how "DDP_SUM"|"DDP_MEAN"|"DDP_MAX"|"DDP_MIN"
---@param number number
---@return number
function plain.combine(name, how, number)
  cell[0] = number
  plain.call(C.ddp_job_combine_number, name, C[how], cell)
  return cell[0]
end

--- Returns the root's text on every rank.
---@param name string
---@param text string
---@param root integer
---@return string
function plain.broadcast_text(name, text, root)
  local is_root = C.ddp_job_rank() == root
  local length = plain.combine(name, "DDP_SUM", is_root and #text or 0)
  local bytes = ffi.new("char[?]", length + 1, is_root and text or "")
  plain.call(C.ddp_job_broadcast_bytes, name, bytes, length, root)
  return ffi.string(bytes, length)
end

return plain
