--- A batch of images that the engine decodes in the background. One that is dropped is released when it is collected.
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

---@class ddp.data.ImageRequest
---@field paths string[]
---@field indices integer[] with the seed and the epoch, they decide the random choices
---@field seed integer
---@field epoch integer

local image_batch = {}

---@param transform any a ddp_image_recipe
---@param request ddp.data.ImageRequest
---@param workers integer
---@return ffi.cdata*
function image_batch.start(transform, request, workers)
  local count = #request.paths
  local lists = { ffi.new("const char *[?]", count, request.paths), ffi.new("int64_t[?]", count, request.indices) }
  ---@type any
  local started = ffi.new("ddp_image_batch *[1]")
  -- A struct does not keep alive what it points to, but the closure does.
  memory.call_retrying(function()
    local fields = { lists[1], lists[2], #request.paths, request.seed, request.epoch, workers }
    local status = C.ddp_images_start(transform, ffi.new("ddp_image_request", fields), started)
    return status
  end)
  return ffi.gc(started[0], C.ddp_images_release)
end

---@param batch ffi.cdata*
function image_batch.release(batch)
  C.ddp_images_release(ffi.gc(batch, nil))
end

--- Waits for a batch, and releases it.
---@param batch ffi.cdata*
---@param subject string
---@return ddp.Tensor # float32 (N, C, H, W), on the CPU
function image_batch.finish(batch, subject)
  ---@type any
  local result = ffi.new("ddp_tensor *[1]")
  unwind.finally(image_batch.release, batch, memory.call_retrying, C.ddp_images_finish, batch, subject, result)
  local images = handle.wrap(result[0])
  return images
end

return image_batch
