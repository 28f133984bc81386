local checks = require("ddp.internal.checks")
local image_batch = require("ddp.data.image_batch")
local image_transform = require("ddp.data.image_transform")
local keywords = require("ddp.internal.keywords")

local NAMES = { "path", unpack(image_transform.FIXED) }

--- load_image(path, { resize, center_crop, grayscale = false, normalize, apply_exif_orientation = false })
--- Reads a JPEG, PNG or WebP file.
---@param ... any
---@return ddp.Tensor # float32 (C, H, W) on the CPU, from 0 to 1 unless normalised
return function(...)
  local given = keywords("load_image", NAMES, ...)
  checks("load_image"):that("path", given.path, type(given.path) == "string", "the name of an image file")
  local request = { paths = { given.path }, indices = { 1 }, seed = 0, epoch = 1 }
  local batch = image_batch.start(image_transform.new("load_image", given), request, 0)
  return image_batch.finish(batch, "load_image"):select(1, 1)
end
