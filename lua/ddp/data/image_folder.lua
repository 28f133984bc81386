--- JPEG, PNG and WebP files in a folder for each class.
local checks = require("ddp.internal.checks")
local consistency = require("ddp.data.consistency")
local datasets = require("ddp.data.datasets")
local ddp = require("ddp")
local digest = require("ddp.data.digest")
local dist = require("ddp.dist")
local find_images = require("ddp.data.image_files")
local fingerprint = require("ddp.data.fingerprint")
local image_batch = require("ddp.data.image_batch")
local image_transform = require("ddp.data.image_transform")
local keywords = require("ddp.internal.keywords")
local passes = require("ddp.data.passes")
local read_ahead = require("ddp.data.read_ahead")

local MAX_WORKERS, MAX_DEFAULT_WORKERS = 256, 16
local NO_PASS = { seed = 0, epoch = 1 }

local NAMES = { "root", "workers", "allow_empty", "skip_unsupported" }
for _, names in ipairs({ image_transform.FIXED, image_transform.RANDOM }) do
  for _, name in ipairs(names) do
    NAMES[#NAMES + 1] = name
  end
end

local check = checks("ImageFolder")

---@class ddp.data.ImageFolder: ddp.data.Dataset
---@field root string
---@field classes string[] the name of each label
---@field class_to_idx table<string, integer>
---@field samples { [1]: string, [2]: integer }[] each file's path and label; it may be edited between epochs
---@field targets integer[] the labels as they were listed
---@field private ahead ddp.data.ReadAhead
---@field private fingerprints table<ddp.data.Pass, ddp.data.Fingerprint>
local ImageFolder = {}
ImageFolder.__index = ImageFolder

--- The number of samples.
---@return integer
function ImageFolder:size()
  return #self.samples
end

---@return string
function ImageFolder:__tostring()
  return ("ImageFolder(%d images, %d classes)"):format(self:size(), #self.classes)
end

--- The labels and the paths below the root, which may be another on each host.
---@private
---@return ddp.data.Fingerprint
function ImageFolder:fingerprint()
  local names, prefix = 0, self.root .. "/"
  for _, sample in ipairs(self.samples) do
    local path = sample[1]
    names = digest.text(digest.number(names, sample[2]), path:sub(path:sub(1, #prefix) == prefix and #prefix or 1))
  end
  local summary = "%d images of %d classes in %s, whose names hash to %08x"
  return {
    digest = names,
    summary = summary:format(#self.samples, #self.classes, self.root, names),
    advice = "Give every host the same files, under the same names.",
  }
end

fingerprint.define(ImageFolder, ImageFolder.fingerprint)

--- The seed and the epoch to augment by.
---@private
---@return { seed: integer, epoch: integer }
function ImageFolder:join_pass()
  local pass = passes.current()
  if pass and dist.world_size() > 1 then
    self.fingerprints[pass] = self.fingerprints[pass] or self:fingerprint()
    consistency.note(self, self.fingerprints[pass])
  end
  return pass or NO_PASS
end

---@private
---@param indices integer[]
---@param pass { seed: integer, epoch: integer }
---@return ddp.data.ImageRequest
---@return integer[] labels
function ImageFolder:request(indices, pass)
  local paths, labels = {}, {}
  for position, index in ipairs(indices) do
    local sample = self.samples[index]
    if type(sample) ~= "table" or type(sample[1]) ~= "string" or type(sample[2]) ~= "number" then
      check:that("index", index, sample, "from 1 to " .. #self.samples)
      check:that(("samples[%d]"):format(index), sample, false, "{ path, label }")
    end
    paths[position], labels[position] = sample[1], sample[2]
  end
  return { paths = paths, indices = indices, seed = pass.seed, epoch = pass.epoch }, labels
end

--- One sample. Outside a loader it is augmented as in the first epoch of seed 0.
---@param index integer
---@return ddp.Tensor image float32 (C, H, W), on the CPU
---@return integer label
function ImageFolder:get(index)
  local request, labels = self:request({ check:integer("index", index, 1) }, self:join_pass())
  local batch = image_batch.start(self.ahead.transform, request, 0)
  return image_batch.finish(batch, "ImageFolder"):select(1, 1), labels[1]
end

---@private
---@return ddp.Tensor
function ImageFolder:no_images()
  local height, width = image_transform.fixed_size(self.ahead.transform)
  if not height then
    height, width = unpack(self:get(1).shape, 2)
  end
  return ddp.empty({ 0, self.ahead.transform.channels, height, width }, { device = "cpu" })
end

--- The samples at `indices`, decoded on the workers.
---@param indices ddp.Tensor
---@param loader_pass ddp.data.Pass? given only if its coming indices are this data set's
---@return ddp.Tensor images float32 (N, C, H, W), on the CPU
---@return ddp.Tensor labels int64 (N)
function ImageFolder:get_batch(indices, loader_pass)
  check:that("indices", indices, ddp.is_tensor(indices) and indices:dim() == 1, "a tensor of one dimension")
  local pass = self:join_pass()
  local request, labels = self:request(indices:tolist(), pass)
  local label_batch = ddp.tensor(labels, { dtype = "int64", device = "cpu" })
  if #labels == 0 then
    return self:no_images(), label_batch
  end
  local batch = self.ahead:take(request, loader_pass, function(coming)
    return (self:request(coming:tolist(), pass))
  end)
  return image_batch.finish(batch, "ImageFolder"), label_batch
end

datasets.declare_samplewise(ImageFolder.get_batch)

--- ImageFolder(root, workers?, allow_empty = false, skip_unsupported = false, resize?, center_crop?, grayscale = false,
--- normalize?, apply_exif_orientation = false, random_crop?, padding = 0, random_resized_crop?, scale = { 0.08, 1 },
--- ratio = { 3 / 4, 4 / 3 }, random_horizontal_flip = false): the images in a folder for each class. Give
--- the options by name, and at most one crop.
---@param ... any
---@return ddp.data.ImageFolder
return function(...)
  local given = keywords("ImageFolder", NAMES, ...)
  local root = check:that("root", given.root, type(given.root) == "string", "a folder"):gsub("(.)/+$", "%1")
  local transform = image_transform.new("ImageFolder", given)
  local workers = check:integer("workers", given.workers, 0, math.min(ddp.get_num_threads(), MAX_DEFAULT_WORKERS))
  check:that("workers", workers, workers <= MAX_WORKERS, "at most " .. MAX_WORKERS)
  local classes, samples = find_images(root, {
    allow_empty = check:boolean("allow_empty", given.allow_empty, false),
    skip_unsupported = check:boolean("skip_unsupported", given.skip_unsupported, false),
  })
  local class_to_idx, targets = {}, {}
  for label, class in ipairs(classes) do
    class_to_idx[class] = label
  end
  for index, sample in ipairs(samples) do
    targets[index] = sample[2]
  end
  return setmetatable({
    root = root,
    classes = classes,
    class_to_idx = class_to_idx,
    samples = samples,
    targets = targets,
    ahead = read_ahead(transform, workers),
    fingerprints = setmetatable({}, { __mode = "k" }),
  }, ImageFolder)
end
