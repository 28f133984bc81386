local ddp = require("ddp")
local folders = require("spec.support.image_folders")
local lfs = require("lfs")
local process = require("spec.support.process")
local system = require("system")
local tensors = require("spec.support.tensors")

local ImageFolder, Loader = ddp.data.ImageFolder, ddp.data.Loader
local assert_close, assert_raises, epoch_of = tensors.assert_close, tensors.assert_raises, folders.epoch_of

local WIDE = "spec/io/images/wide.png"

local function assert_refused(files, options, ...)
  local texts = { ... }
  folders.with(files, function(root)
    assert_raises(function()
      ImageFolder(root, options)
    end, unpack(texts))
  end)
end

describe("ImageFolder's listing", function()
  it("has torchvision's order, and overlooks stray files", function()
    local expected = {
      { "Zebra/1.JPG", 1 },
      { "cat/10.jpeg", 2 },
      { "cat/9.PNG", 2 },
      { "cat/z.jpg", 2 },
      { "cat/a/1.png", 2 },
      { "cat/a-b/1.png", 2 },
      { "cat/a/folder.jpg/1.png", 2 },
      { "élan/100% sure.jpg", 3 },
    }
    local files = {}
    for name in
      ("README top.jpg cat/.DS_Store cat/._z.jpg cat/Thumbs.db cat/.cache/1.jpg .git/1.jpg __MACOSX/1.jpg"):gmatch(
        "%S+"
      )
    do
      files[name] = "stray"
    end
    for _, sample in ipairs(expected) do
      files[sample[1]] = "wide.png"
    end
    folders.with(files, function(root)
      local images = ImageFolder(root .. "/")
      for _, sample in ipairs(expected) do
        sample[1] = root .. "/" .. sample[1]
      end
      assert.same(expected, images.samples)
      assert.same({ "Zebra", "cat", "élan" }, images.classes)
      assert.same({ Zebra = 1, cat = 2, ["élan"] = 3 }, images.class_to_idx)
      assert.same({ 1, 2, 2, 2, 2, 2, 2, 3 }, images.targets)
      assert_close({ images:get(8) }, { ddp.load_image(WIDE), 3 }, 0)
      assert_raises(function()
        images:get(9)
      end, "index must be from 1 to 8, not 9")
    end)
  end)

  it("follows links, but not round in circles or to nothing", function()
    folders.with({ ["set/a/1.png"] = "wide.png", ["elsewhere/2.png"] = "wide.png" }, function(folder)
      local root = folder .. "/set"
      local links = { b = "../elsewhere", ["a/3.png"] = "1.png", ["a/itself"] = ".", ["a/up"] = ".." }
      for name, target in pairs(links) do
        assert(lfs.link(target, root .. "/" .. name, true))
      end
      local samples = ImageFolder(root).samples
      assert(lfs.link("nowhere", root .. "/a/4.png", true))
      assert_raises(function()
        ImageFolder(root)
      end, "a/4.png is a link to nothing")
      os.remove(root .. "/a/4.png")
      for name in pairs(links) do
        os.remove(root .. "/" .. name)
      end
      assert.same({ { root .. "/a/1.png", 1 }, { root .. "/a/3.png", 1 }, { root .. "/b/2.png", 2 } }, samples)
    end)
  end)

  it("refuses a folder without classes or images", function()
    assert_raises(function()
      ImageFolder("spec/no such folder")
    end, "ImageFolder: cannot open the folder spec/no such folder: No such file")
    assert_refused({ ["1.png"] = "wide.png" }, nil, "has no classes")
    assert_refused({ ["a/README"] = "" }, { allow_empty = true }, "no folder in")
    local files = { ["a/README"] = "", ["b/1.png"] = "wide.png" }
    assert_refused(files, nil, "/a holds no image that can be read", "allow_empty = true")
    folders.with(files, function(root)
      assert.same({ 2 }, ImageFolder(root, { allow_empty = true }).targets)
    end)
  end)

  it("leaves out no image in silence", function()
    local files = { ["a/1.png"] = "wide.png", ["a/2.BMP"] = "", ["a/3.gif"] = "", ["a/4.WEBP"] = "lossy.webp" }
    assert_refused(files, nil, "a/2.BMP and 1 more", "skip_unsupported = true")
    assert_refused({ ["a/1.png"] = "wide.png", ["a/2.heic"] = "" }, nil, "a/2.heic;")
    folders.with(files, function(root)
      local images = ImageFolder(root, { skip_unsupported = true })
      assert.equal(2, images:size())
      assert.same(ddp.load_image("spec/io/images/lossy.webp"):tolist(), images:get(2):tolist())
    end)
  end)

  it("checks its options", function()
    for text, options in pairs({
      ["resize must be a whole number of at least 1"] = { resize = 0 },
      ["center_crop must be at most"] = { center_crop = 2 ^ 32 },
      ["either center_crop or random_crop"] = { center_crop = 2, random_crop = 2 },
      ["padding belongs to random_crop"] = { padding = 2 },
      ["leave out resize"] = { resize = 2, random_resized_crop = 2 },
      ["scale must be { least, most }"] = { random_resized_crop = 2, scale = { 1, 0.5 } },
      ["must be true, or a probability, not 2"] = { random_horizontal_flip = 2 },
      ["std must be above 0"] = { normalize = { mean = 0, std = { 1, 0, 1 } } },
      ["mean must be one number for grey"] = { grayscale = true, normalize = { { 1, 2, 3 }, 1 } },
      ["workers must be"] = { workers = -1 },
      transform = { transform = print },
    }) do
      assert_refused({}, options, text)
    end
  end)
end)

describe("ImageFolder's augmentation", function()
  --- Images whose channels hold each pixel's row, its column and 1, so that a sample shows where it came from.
  local function augmented(height, width, count, options)
    local rows, columns = ddp.arange(height):view(-1, 1):expand(height, width), ddp.arange(width):expand(height, width)
    local map = ddp.stack({ rows, columns, rows * 0 + 1 }, 1):to("uint8")
    return folders.with({ ["a/1.png"] = "" }, function(root)
      require("ddp.internal.png").write(map, root .. "/a/1.png")
      local images = ImageFolder(root, options)
      for index = 2, count do
        images.samples[index] = images.samples[1]
      end
      return { images:get_batch(ddp.arange(count)) * 255, map:float():cpu() }
    end)
  end

  it("crops at every place of the padded image, and flips half of the samples", function()
    local options = { random_crop = { 4, 5 }, padding = { 2, 1, 0, 1 }, random_horizontal_flip = true }
    local batch, map = unpack(augmented(4, 6, 2400, options))
    local padded, total = ddp.nn.functional.pad(map, { 2, 0, 1, 1 }), 0
    for top = 1, 3 do
      for left = 1, 4 do
        local crop = padded:narrow(2, top, 4):narrow(3, left, 5)
        for _, candidate in ipairs({ crop, crop:flip(3) }) do
          local count = (batch - candidate):abs():flatten(2):amax(2):lt(0.01):sum():item()
          assert(count >= 60 and count <= 140, count .. " samples, where about 100 are due")
          total = total + count
        end
      end
    end
    assert.equal(2400, total)
  end)

  it("draws resized crops from the ranges of area and shape", function()
    local batch = augmented(200, 200, 300, { random_resized_crop = 8, scale = { 0.1, 0.4 }, ratio = { 0.5, 2 } })[1]
    -- Away from the edges, neighbours lie an eighth of the box apart.
    local heights = (batch[{ {}, 1, 6, 4 }] - batch[{ {}, 1, 2, 4 }]) * 2
    local widths = (batch[{ {}, 2, 4, 6 }] - batch[{ {}, 2, 4, 2 }]) * 2
    local areas, shapes = heights * widths / 200 ^ 2, (widths / heights):log() / math.log(2)
    assert_close({ areas:min(), areas:mean(), areas:max() }, { 0.1, 0.25, 0.4 }, 0.05)
    assert_close(ddp.stack({ shapes:min(), shapes:mean(), shapes:max() }), { -1, 0, 1 }, 0.1)
    local centres = batch:mean({ 3, 4 }):narrow(2, 1, 2)
    assert_close(centres:mean(1), { 100.5, 100.5 }, 0.07)
    assert.is_true(centres:std(1):gt(20):all():item())
  end)

  it("takes the middle of an image that no random box fits", function()
    local batch, map = unpack(augmented(3, 40, 1, { random_resized_crop = { 3, 4 }, scale = { 0.9, 1 } }))
    assert_close(batch[1], map:narrow(3, 19, 4))
  end)

  local function loader_of(images, options)
    return Loader(
      images,
      { batch_size = options and options.batch_size or 3, shuffle = true, seed = options and options.seed }
    )
  end

  local function augmenting(root, workers)
    return ImageFolder(root, { random_resized_crop = 3, random_horizontal_flip = true, workers = workers })
  end

  it("depends on the seed, the epoch and the sample alone", function()
    folders.with(folders.numbered(20), function(root)
      local reference = loader_of(augmenting(root, 0))
      local expected = { epoch_of(reference), epoch_of(reference) }
      local images = augmenting(root, 5)
      local one_by_one = {
        size = function()
          return images:size()
        end,
        get = function(_, index)
          return images:get(index)
        end,
      }
      for _, dataset in ipairs({ augmenting(root, 1), images, one_by_one }) do
        ddp.manual_seed(7)
        local loader = loader_of(dataset)
        assert.same(expected, { epoch_of(loader), epoch_of(loader) })
      end
      local whole = loader_of(images, { batch_size = 20 }):batches()()
      assert.same(expected[1][2][1], whole:narrow(1, 4, 3):tolist())

      local in_order = Loader(images, { batch_size = 20 })
      local first = in_order:batches()()
      for _, other in ipairs({ in_order:batches()(), (Loader(images, { batch_size = 20, seed = 1 }):batches()()) }) do
        assert.is_true(first:ne(other):flatten(2):any(2):all():item())
      end
    end)
  end)

  it("resumes in mid-epoch with the same bits", function()
    folders.with(folders.numbered(20), function(root)
      local loader = loader_of(augmenting(root, 2))
      epoch_of(loader)
      local next_batch = loader:batches()
      next_batch()
      local resumed = loader_of(augmenting(root, 3))
      resumed:load_state_dict(loader:state_dict())
      local rest = {}
      for images, labels in next_batch do
        rest[#rest + 1] = { images:tolist(), labels:tolist() }
      end
      assert.equal(6, #rest)
      assert.same({ rest, epoch_of(loader) }, { epoch_of(resumed), epoch_of(resumed) })
    end)
  end)
end)

describe("ImageFolder's workers", function()
  it("report a bad file with the batch that holds it, and go on after it", function()
    local files = folders.numbered(8, "wide.png")
    files["b/05.png"], files["b/06.png"] = "\255\216\255\224", ""
    folders.with(files, function(root)
      local next_batch = Loader(ImageFolder(root, { workers = 4 }), { batch_size = 2 }):batches()
      assert.same({ 2, 3, 23, 37 }, next_batch().shape)
      assert.same({ 2, 3, 23, 37 }, next_batch().shape)
      assert_raises(function()
        next_batch()
      end, "ImageFolder: " .. root .. "/b/05.png is cut short")
      assert.same({ 2, 2 }, select(2, next_batch()):tolist())
    end)
  end)

  it("name the files whose sizes do not fit", function()
    folders.with(folders.numbered(4), function(root)
      assert_raises(function()
        Loader(ImageFolder(root, { resize = 10 }), { batch_size = 4 }):batches()()
      end, "a/01.png gives {16, 10}", "a/02.png gives {10, 16}", "resize = { height, width }")
      assert_raises(function()
        ImageFolder(root, { random_crop = 30, padding = 1 }):get(2)
      end, "a/02.png is {25, 39} pixels", "random_crop = {30, 30}")
    end)
  end)

  it("serve loaders that interleave, and samples that were edited", function()
    folders.with(folders.numbered(12), function(root)
      local images, loops = ImageFolder(root, { resize = { 2, 2 }, workers = 3 }), {}
      for number = 1, 6 do
        loops[number] = Loader(images, { batch_size = 2 }):batches()
      end
      for first = 1, 11, 2 do
        images.samples[first] = first > 4 and { WIDE, 1 } or images.samples[first]
        for _, next_batch in ipairs(loops) do
          assert_close(next_batch(), { images:get(first), (images:get(first + 1)) }, 0)
        end
      end
    end)
  end)

  local function worker_count()
    local count = 0
    for thread in lfs.dir("/proc/self/task") do
      local file = io.open("/proc/self/task/" .. thread .. "/comm")
      count = count + (file and file:read("*l") == "ddp-images" and 1 or 0)
      local _ = file and file:close()
    end
    return count
  end

  it("end after abandoned loops, and do not hold up the exit", function()
    folders.with(folders.numbered(40), function(root)
      for _ = 1, 20 do
        Loader(ImageFolder(root, { resize = { 64, 64 }, workers = 4 }), { batch_size = 8 }):batches()()
        collectgarbage()
      end
      local deadline = system.monotime() + 30
      while worker_count() > 0 and system.monotime() < deadline do
        system.sleep(0.01)
      end
      assert.equal(0, worker_count())
      local code = [[local data = require("ddp").data
        for _ in data.Loader(data.ImageFolder(..., { resize = { 400, 400 }, workers = 4 }), 10):batches() do break end]]
      process.assert_succeeded(process.run_code(code, { arguments = { root } }))
    end)
  end)
end)
