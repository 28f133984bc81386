--- Checks the options that say what is done to each image, and turns them into the engine's ddp_image_recipe.
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local keywords = require("ddp.internal.keywords")

local C = require("ddp.internal.native").C

local MAX_SIDE = 1000000
local CROPS = {
  { "center_crop", C.DDP_CROP_CENTER },
  { "random_crop", C.DDP_CROP_RANDOM },
  { "random_resized_crop", C.DDP_CROP_RANDOM_RESIZED },
}

local image_transform = {}

--- The options that draw no random numbers, and those that do.
image_transform.FIXED = { "resize", "center_crop", "grayscale", "normalize", "apply_exif_orientation" }
image_transform.RANDOM = { "random_crop", "padding", "random_resized_crop", "scale", "ratio", "random_horizontal_flip" }

---@param check ddp.Checks
---@param name string
---@param value any
---@param count integer
---@param least integer
---@return integer[]
local function pixels(check, name, value, count, least)
  local list = check:integers(name, value, count, least)
  check:that(name, value, math.max(unpack(list)) <= MAX_SIDE, "at most " .. MAX_SIDE)
  return list
end

---@param check ddp.Checks
---@param name string
---@param value any
---@return number[]
local function range(check, name, value)
  local is_pair = type(value) == "table" and #value == 2 and type(value[1]) == "number" and type(value[2]) == "number"
  local is_range = is_pair and value[1] > 0 and value[1] <= value[2] and value[2] < math.huge
  return check:that(name, value, is_range, "{ least, most }, both above 0")
end

---@param transform any
---@param check ddp.Checks
---@param given table<string, any>
local function set_geometry(transform, check, given)
  if type(given.resize) == "table" then
    transform.size = pixels(check, "resize", given.resize, 2, 1)
  elseif given.resize ~= nil then
    transform.shorter_side = pixels(check, "resize", given.resize, 2, 1)[1]
  end
  local chosen
  for _, crop in ipairs(CROPS) do
    local name = crop[1]
    if given[name] ~= nil then
      if chosen then
        errors.raise("%s: give either %s or %s, not both", check.subject, chosen, name)
      end
      chosen, transform.crop, transform.crop_size = name, crop[2], pixels(check, name, given[name], 2, 1)
    end
  end
  if given.resize and given.random_resized_crop then
    errors.raise("%s: random_resized_crop resizes by itself; leave out resize", check.subject)
  end
  for name, owner in pairs({ padding = "random_crop", scale = "random_resized_crop", ratio = "random_resized_crop" }) do
    if given[name] ~= nil and chosen ~= owner then
      errors.raise("%s: %s belongs to %s, which was not given", check.subject, name, owner)
    end
  end
  local count = type(given.padding) == "table" and #given.padding > 2 and 4 or 2
  local left, top, right, bottom = unpack(pixels(check, "padding", given.padding or 0, count, 0))
  transform.padding_before, transform.padding_after = { top, left }, { bottom or top, right or left }
  transform.scale = range(check, "scale", given.scale or { 0.08, 1 })
  transform.ratio = range(check, "ratio", given.ratio or { 3 / 4, 4 / 3 })
end

---@param transform any
---@param check ddp.Checks
---@param normalize any
local function set_statistics(transform, check, normalize)
  local is_pair = type(normalize) == "table" and (#normalize == 2 or (normalize.mean and normalize.std))
  check:that("normalize", normalize, is_pair, "{ mean = ..., std = ... }")
  local given = #normalize == 2 and { mean = normalize[1], std = normalize[2] }
    or keywords(check.subject .. ": normalize", { "mean", "std" }, normalize)
  for _, name in ipairs({ "mean", "std" }) do
    local list = type(given[name]) == "table" and given[name] or { given[name] }
    local expected = transform.channels == 1 and "one number for grey images" or "one number, or a list of 3"
    check:that(name, given[name], #list == 1 or #list == transform.channels, expected)
    for channel = 1, transform.channels do
      transform[name][channel - 1] = check:number(name, list[math.min(channel, #list)], -math.huge, math.huge)
      check:that(name, given[name], name == "mean" or transform.std[channel - 1] > 0, "above 0")
    end
  end
end

---@param subject string
---@param given table<string, any>
---@return any # a ddp_image_recipe
function image_transform.new(subject, given)
  ---@type any
  local transform, check = ffi.new("ddp_image_recipe"), checks(subject)
  transform.upright = check:boolean("apply_exif_orientation", given.apply_exif_orientation, false)
  transform.channels = check:boolean("grayscale", given.grayscale, false) and 1 or 3
  local flip = given.random_horizontal_flip == true and 0.5 or given.random_horizontal_flip or 0
  local is_probability = type(flip) == "number" and flip >= 0 and flip <= 1
  transform.flip_probability = check:that("random_horizontal_flip", flip, is_probability, "true, or a probability")
  set_geometry(transform, check, given)
  set_statistics(transform, check, given.normalize or { 0, 1 })
  return transform
end

--- The height and width of every result, unless they depend on the file.
---@param transform any
---@return integer?
---@return integer?
function image_transform.fixed_size(transform)
  local size = transform.crop_size[0] > 0 and transform.crop_size or transform.size
  if size[0] == 0 then
    return nil, nil
  end
  return size[0], size[1]
end

return image_transform
