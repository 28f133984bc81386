local ddp = require("ddp")
local idx = require("spec.support.idx")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local data = ddp.data

local IMAGES, LABELS = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"

local function three_images()
  return idx.add_split({}, "t10k", { 0, 9, 4 }, function(image, position)
    return position == 30 and 255 or 51 * image
  end)
end

local function assert_refused(files, ...)
  local texts = { ... }
  process.with_folder(files, function(root)
    tensors.assert_raises(function()
      data.MNIST("test", { root = root })
    end, unpack(texts))
  end)
end

describe("MNIST", function()
  it("gives float32 images from 0 to 1, and labels from 1", function()
    process.with_folder(three_images(), function(root)
      local set = data.MNIST("test", { root = root })
      local image, label = set:get(2)
      assert.same({ 3, "float32", { 1, 28, 28 }, 10 }, { set:size(), image.dtype, image.shape, label:item() })
      tensors.assert_close({ unpack(image:tolist()[1][2], 1, 3) }, { 0.4, 1, 0.4 }, 1e-7)

      local images, labels = data.Loader(set, { batch_size = 3 }):batches()()
      assert.same({ { 3, 1, 28, 28 }, "int64", { 1, 10, 5 } }, { images.shape, labels.dtype, labels:tolist() })
      assert.is_true(ddp.equal(images:select(1, 2), image))
    end)
  end)

  it("finds gzip files in torchvision's folders", function()
    local files = {}
    for name, bytes in pairs(three_images()) do
      files["FashionMNIST/raw/" .. name .. ".gz"] = idx.gzip(bytes)
    end
    process.with_folder(files, function(root)
      assert.same({ 1, 10, 5 }, data.FashionMNIST("test", { root = root }).labels:tolist())
    end)
  end)

  it("reads Debian's Fashion-MNIST, whose test set has 1000 images of each class", function()
    if os.getenv("DDP_NO_INSTALL") and not require("pl.path").isdir("/usr/share/datasets/fashion-mnist") then
      return pending("the package dataset-fashion-mnist is missing, and DDP_NO_INSTALL is set")
    end
    local set = data.FashionMNIST("test")
    assert.same({ 10000, 1, 28, 28 }, set.images.shape)
    for label = 1, 10 do
      assert.equal(1000, set.labels:eq(label):sum():item())
    end
    assert.equal("Ankle boot", set.classes[set.labels:select(1, 1):item()])
  end)

  it("names the file that is missing or wrong", function()
    local good = three_images()
    assert_refused({ [IMAGES] = good[IMAGES] }, "there is no file", LABELS)
    assert_refused({ [IMAGES] = good[IMAGES]:sub(1, -2), [LABELS] = good[LABELS] }, IMAGES, "cut short")
    assert_refused({ [IMAGES] = good[LABELS], [LABELS] = good[LABELS] }, IMAGES, "holds uint8 {3}")
    assert_refused({ [IMAGES] = good[IMAGES], [LABELS] = good[IMAGES] }, LABELS, "should hold labels")
    assert_refused({ [IMAGES] = good[IMAGES], [LABELS] = idx.header(8, { 2 }) .. "\1\2" }, "3 images", "2 labels")
    assert_refused({ [IMAGES] = good[IMAGES], [LABELS] = idx.header(8, { 3 }) .. "\1\10\2" }, LABELS, "label 2 is 10")
  end)

  it("refuses an unknown split", function()
    tensors.assert_raises(function()
      data.FashionMNIST("validation")
    end, '"train", "test"', '"validation"')
  end)
end)
