--- Lists of strings that the engine hands out.
local ffi = require("ffi")
local native = require("ddp.internal.native")

local C = native.C

local strings = {}

--- Copies a ddp_strings into a table, and releases it.
---@param list ffi.cdata*
---@return string[]
function strings.take(list)
  local copies = {}
  for position = 1, tonumber(C.ddp_strings_count(list)) do
    copies[position] = ffi.string(C.ddp_strings_at(list, position))
  end
  C.ddp_strings_release(list)
  return copies
end

return strings
