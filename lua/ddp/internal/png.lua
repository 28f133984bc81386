--- Writes pictures, uint8 (1 or 3, H, W) on any device, as PNG.
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local native = require("ddp.internal.native")

local C = native.C

local png = {}

---@param picture ddp.Tensor
---@return ddp.Tensor # the file's bytes, on the CPU
function png.encode(picture)
  ---@type any
  local bytes = ffi.new("ddp_tensor *[1]")
  memory.call_retrying(function()
    return C.ddp_png_encode(handle.pointer(picture), bytes)
  end)
  return handle.wrap(bytes[0])
end

--- The file is replaced whole or not at all.
---@param picture ddp.Tensor
---@param path string
function png.write(picture, path)
  memory.call_retrying(function()
    return C.ddp_png_write(handle.pointer(picture), path)
  end)
end

return png
