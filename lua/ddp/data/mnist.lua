--- MNIST and Fashion-MNIST, from their IDX files. Pixels stay bytes until a batch of them is asked for.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local datasets = require("ddp.data.datasets")
local errors = require("ddp.internal.errors")
local files = require("ddp.internal.files")
local fingerprint = require("ddp.data.fingerprint")

local SIDE, CLASS_COUNT = 28, 10
local NO_SUCH_FILE = 2

---@class ddp.data.MNIST: ddp.data.Dataset
---@field images ddp.Tensor uint8, shape (N, 1, 28, 28)
---@field labels ddp.Tensor int64, from 1 to 10
---@field classes string[] the name of each label
local Images = {}
Images.__index = Images

fingerprint.define(Images, function(self)
  return fingerprint.of_rows(self, { self.images, self.labels })
end)

---@param pixels ddp.Tensor
---@return ddp.Tensor
local function to_unit_range(pixels)
  return pixels:float():div_(255)
end

--- The number of samples.
---@return integer
function Images:size()
  return self.labels:size(1)
end

---@return string
function Images:__tostring()
  return ("%d images of %d x %d, in %d classes"):format(self:size(), SIDE, SIDE, #self.classes)
end

--- One sample.
---@param index integer
---@return ddp.Tensor image float32, shape (1, 28, 28), from 0 to 1
---@return ddp.Tensor label an int64 scalar
function Images:get(index)
  return to_unit_range(self.images:select(1, index)), self.labels:select(1, index)
end

--- The samples at `indices`, stacked.
---@param indices ddp.Tensor
---@return ddp.Tensor images
---@return ddp.Tensor labels
function Images:get_batch(indices)
  return to_unit_range(self.images:index_select(1, indices)), self.labels:index_select(1, indices)
end

datasets.declare_samplewise(Images.get_batch)

---@class ddp.data.MNISTKind
---@field name string
---@field root string? the default folder
---@field advice string
---@field classes string[]

--- Finds a file as it is published, unpacked, renamed by an archiver, or placed by torchvision.
---@param kind ddp.data.MNISTKind
---@param root string
---@param name string
---@return string
local function find_file(kind, root, name)
  local dotted, reason = name:gsub("%-idx", ".idx"), nil
  for _, folder in ipairs({ root, root .. "/raw", ("%s/%s/raw"):format(root, kind.name) }) do
    for _, candidate in ipairs({ name, name .. ".gz", dotted, dotted .. ".gz" }) do
      local file, problem, code = io.open(folder .. "/" .. candidate, "rb")
      if file then
        file:close()
        return folder .. "/" .. candidate
      end
      reason = reason or (code ~= NO_SUCH_FILE and problem)
    end
  end
  reason = reason or ("there is no file %s/%s, plain or with .gz"):format(root, name)
  return errors.raise("%s: %s; %s", kind.name, reason, kind.advice) --[[@as string]]
end

---@param kind ddp.data.MNISTKind
---@param path string
---@param tensor ddp.Tensor
---@param expected string
local function refuse(kind, path, tensor, expected)
  local found = ("%s {%s}"):format(tensor.dtype, table.concat(tensor.shape, ", "))
  errors.raise("%s: %s holds %s, but should hold %s", kind.name, path, found, expected)
end

---@param kind ddp.data.MNISTKind
---@param path string
---@return ddp.Tensor
local function read_array(kind, path)
  local array = files.load(path, "cpu")
  if type(array) == "table" then
    errors.raise("%s: %s holds named tensors, but should be an IDX file", kind.name, path)
  end
  return array
end

---@param kind ddp.data.MNISTKind
---@param path string
---@return ddp.Tensor
local function read_labels(kind, path)
  local labels = read_array(kind, path)
  if labels:dim() ~= 1 or labels.dtype:find("float") then
    refuse(kind, path, labels, "labels: whole numbers {N}")
  end
  labels = labels:long()
  local is_wrong = labels:lt(0):logical_or(labels:ge(CLASS_COUNT))
  if is_wrong:any():item() then
    local position = is_wrong:long():argmax():item()
    local message = "%s: %s: label %d is %d, but the file's labels run from 0 to %d"
    errors.raise(message, kind.name, path, position, labels:select(1, position):item(), CLASS_COUNT - 1)
  end
  return labels + 1
end

---@param kind ddp.data.MNISTKind
---@return fun(split: "train"|"test"|nil, options: { root: string? }?): ddp.data.MNIST
local function reader(kind)
  local check = checks(kind.name)
  ---@param ... any
  ---@return ddp.data.MNIST
  return function(...)
    local split, root = arguments.parse(kind.name, { "split", "root" }, ...)
    local stem = check:choice("split", split, { "train", "test" }, "train") == "train" and "train" or "t10k"
    root = root or kind.root
    root = check:that("root", root, type(root) == "string", "the folder that holds the IDX files"):gsub("(.)/+$", "%1")
    local images_path = find_file(kind, root, stem .. "-images-idx3-ubyte")
    local labels_path = find_file(kind, root, stem .. "-labels-idx1-ubyte")

    local labels, images = read_labels(kind, labels_path), read_array(kind, images_path)
    if images.dtype ~= "uint8" or images:dim() ~= 3 or images:size(2) ~= SIDE or images:size(3) ~= SIDE then
      refuse(kind, images_path, images, ("images: uint8 {N, %d, %d}"):format(SIDE, SIDE))
    elseif images:size(1) ~= labels:size(1) then
      local message = "%s: %s holds %d images, but %s holds %d labels"
      errors.raise(message, kind.name, images_path, images:size(1), labels_path, labels:size(1))
    end
    return setmetatable({ images = images:unsqueeze(2), labels = labels, classes = kind.classes }, Images)
  end
end

return {
  --- data.FashionMNIST(split = "train", root?): the "train" or "test" images of clothes, from the IDX files in `root`:
  --- by default, those of the package dataset-fashion-mnist.
  FashionMNIST = reader({
    name = "FashionMNIST",
    root = "/usr/share/datasets/fashion-mnist",
    advice = "install the package dataset-fashion-mnist, or give the folder that holds the IDX files",
    classes = {
      "T-shirt/top",
      "Trouser",
      "Pullover",
      "Dress",
      "Coat",
      "Sandal",
      "Shirt",
      "Sneaker",
      "Bag",
      "Ankle boot",
    },
  }),
  --- data.MNIST(split = "train", root?): the "train" or "test" images of digits, from the IDX files in `root`, which
  --- must be given.
  MNIST = reader({
    name = "MNIST",
    advice = "give the folder that holds the IDX files",
    classes = { "0", "1", "2", "3", "4", "5", "6", "7", "8", "9" },
  }),
}
