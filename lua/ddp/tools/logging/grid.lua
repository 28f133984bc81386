--- Lays a batch of images out as one picture, and turns pictures into bytes.
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local keywords = require("ddp.internal.keywords")
local lists = require("ddp.tensor.lists")
local operators = require("ddp.internal.operators")
local png = require("ddp.internal.png")

local OPTIONS = { "nrow", "padding", "normalize", "value_range", "scale_each", "pad_value" }
local MAKE_GRID, SAVE_IMAGE = { "tensor", unpack(OPTIONS) }, { "tensor", "path", unpack(OPTIONS) }
local LEAST_RANGE = 1e-5

local grid = {}

---@param tensor ddp.Tensor
---@return string
function grid.describe(tensor)
  return ("%s {%s}"):format(tensor.dtype, table.concat(tensor.shape, ", "))
end

---@param check ddp.Checks
---@param list any[]
---@return ddp.Tensor
local function stacked(check, list)
  local images = {}
  for position = 1, table.maxn(list) do
    local image = check:tensor(("tensor[%d]"):format(position), list[position]):detach():to_dense()
    local form, first = grid.describe(image), grid.describe(list[1])
    if form ~= first then
      errors.raise(
        "%s: the images must be alike, but image 1 is %s and image %d is %s",
        check.subject,
        first,
        position,
        form
      )
    elseif image:dim() ~= 2 and image:dim() ~= 3 then
      errors.raise("%s: a list must hold images {H, W} or {C, H, W}, not %s", check.subject, form)
    end
    images[position] = (image:dim() == 2 and image:unsqueeze(1) or image):to({ device = list[1].device })
  end
  return operators.stack(images)
end

---@param check ddp.Checks
---@param given any
---@return ddp.Tensor # shape (N, C, H, W), detached and whole
local function as_batch(check, given)
  local is_list = type(given) == "table" and #given > 0
  check:that("tensor", given, is_list or handle.is_tensor(given), "a tensor, or a list of at least one")
  local batch = is_list and stacked(check, given) or given:detach():to_dense()
  if batch:dim() < 2 or batch:dim() > 4 or batch:numel() == 0 then
    local message = "%s: tensor must be {H, W}, {C, H, W} or {N, C, H, W}, and not empty, but is %s"
    errors.raise(message, check.subject, grid.describe(batch))
  end
  batch = lists.whole(batch, check.subject)
  while batch:dim() < 4 do
    batch = batch:unsqueeze(1)
  end
  return batch
end

--- Maps a range to 0..1. Without a given one it is that of the finite values, so that one NaN spoils only its pixel.
---@param batch ddp.Tensor float64
---@param range number[]?
---@param dims integer[] those that share a range
---@return ddp.Tensor
local function normalized(batch, range, dims)
  if range then
    return (batch:clamp(range[1], range[2]) - range[1]) / math.max(range[2] - range[1], LEAST_RANGE)
  end
  local is_wild = batch:isfinite():logical_not()
  local low = batch:masked_fill(is_wild, math.huge):amin(dims, true)
  local high = batch:masked_fill(is_wild, -math.huge):amax(dims, true)
  low = low:masked_fill(low:isinf(), 0)
  return ((batch - low) / (high - low):clamp_min(LEAST_RANGE)):clamp(0, 1)
end

--- Puts the images side by side, with `padding` around each. A single image gets none.
---@param batch ddp.Tensor shape (N, C, H, W)
---@param per_row integer
---@param padding integer
---@param pad_value number
---@return ddp.Tensor # shape (C, H, W), or (3, H, W) for one channel
function grid.arrange(batch, per_row, padding, pad_value)
  local count, channels, height, width = unpack(batch.shape)
  local columns = math.min(per_row, count)
  padding = count > 1 and padding or 0
  local down, across = height + padding, width + padding
  local shape =
    { channels == 1 and 3 or channels, math.ceil(count / columns) * down + padding, columns * across + padding }
  local picture = batch:new_full(shape, pad_value)
  for index = 0, count - 1 do
    local top, left = math.floor(index / columns) * down + padding, index % columns * across + padding
    picture:narrow(2, top + 1, height):narrow(3, left + 1, width):copy_(batch:select(1, index + 1))
  end
  return picture
end

--- uint8 is taken as it is. Of other dtypes, 0 to 1 becomes 0 to 255, and NaN is black.
---@param picture ddp.Tensor
---@return ddp.Tensor # uint8
function grid.quantize(picture)
  if picture.dtype == "uint8" then
    return picture
  end
  picture = picture.dtype == "float64" and picture or picture:float()
  return (picture:masked_fill(picture:isnan(), 0) * 255 + 0.5):clamp(0, 255):byte()
end

---@param check ddp.Checks
---@param batch ddp.Tensor
---@param given table<string, any>
---@return ddp.Tensor
local function build(check, batch, given)
  local per_row, padding = check:integer("nrow", given.nrow, 1, 8), check:integer("padding", given.padding, 0, 2)
  local scale_each, range = check:boolean("scale_each", given.scale_each, false), given.value_range
  if type(range) ~= "nil" then
    check:that("value_range", range, type(range) == "table" and #range == 2, "a list of two numbers, { low, high }")
    check:number("value_range[2]", range[2], check:number("value_range[1]", range[1], -math.huge, math.huge), math.huge)
  end
  if check:boolean("normalize", given.normalize, false) then
    local dtype = batch:is_floating_point() and batch.dtype or "float32"
    batch = normalized(batch:double(), range, scale_each and { 2, 3, 4 } or { 1, 2, 3, 4 }):to(dtype)
  end
  local is_bytes = batch.dtype == "uint8"
  local pad_value =
    check:number("pad_value", given.pad_value, is_bytes and 0 or -math.huge, is_bytes and 255 or math.huge, 0)
  return grid.arrange(batch, per_row, padding, pad_value)
end

--- See ddp.make_grid.
---@param ... any
---@return ddp.Tensor
function grid.make_grid(...)
  local check, given = checks("make_grid"), keywords("make_grid", MAKE_GRID, ...)
  return build(check, as_batch(check, given.tensor), given)
end

--- See ddp.save_image.
---@param ... any
function grid.save_image(...)
  local check, given = checks("save_image"), keywords("save_image", SAVE_IMAGE, ...)
  local batch, path = as_batch(check, given.tensor), given.path
  local is_png = type(path) == "string" and path:lower():find("^%Z*%.png$")
  check:that("path", path, is_png, 'a name that ends in ".png" (PNG is the only format written)')
  if batch:size(2) ~= 1 and batch:size(2) ~= 3 then
    local message = "save_image: images must have 1 or 3 channels, but as {N, C, H, W} they are %s; "
      .. "for grey images {N, H, W} use unsqueeze(2), and for {H, W, C} permute(3, 1, 2)"
    errors.raise(message, grid.describe(batch))
  end
  local is_narrow = batch.dtype ~= "uint8" and batch.dtype ~= "float64"
  png.write(grid.quantize(build(check, is_narrow and batch:float() or batch, given)), path)
end

return grid
