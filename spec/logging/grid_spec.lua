local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises
local torchvision = ddp.load("spec/logging/fixtures/grids.npz")
local images = torchvision.images

local function bytes_of(path)
  return (ddp.load_image(path) * 255):round()
end

local function saved(tensor, options)
  return process.with_folder({}, function(folder)
    ddp.save_image(tensor, folder .. "/picture.PNG", options)
    return bytes_of(folder .. "/picture.PNG")
  end)
end

describe("make_grid", function()
  for name, case in pairs({
    plain = { images },
    rows = { images, { nrow = 2, padding = 1, pad_value = 0.5 } },
    grey = { images:narrow(2, 1, 1), 3, 0 },
    normalized = { images, { padding = 1, normalize = true } },
    each = { images, { padding = 1, normalize = true, scale_each = true } },
    range = { images, { padding = 1, normalize = true, value_range = { 0.25, 0.75 } } },
    single = { images[1] },
    plane = { images[1][1] },
  }) do
    it("equals torchvision's: " .. name, function()
      local before = images:clone()
      assert_close(ddp.make_grid(unpack(case)), torchvision[name], 1e-6)
      assert_close(images, before, 0)
    end)
  end

  it("takes lists, other layouts, and tensors with a history", function()
    assert_close(ddp.make_grid(images:unbind()), torchvision.plain, 0)
    assert_close(ddp.make_grid(images:select(2, 1):unbind(), 3, 0), torchvision.grey, 0)
    local picture = ddp.make_grid(images:permute(1, 3, 4, 2):contiguous():requires_grad_():permute(1, 4, 2, 3))
    assert_close(picture, torchvision.plain, 0)
    assert.same({ false, images.device }, { picture.requires_grad, picture.device })
  end)

  it("normalises by the finite values", function()
    local picture = ddp.make_grid(ddp.tensor({ { 2, 0 / 0, 6, 1 / 0, -1 / 0, 3 } }), { normalize = true })
    assert_close(picture[1], { { 0, 0 / 0, 1, 1, 0, 0.25 } })
    assert_close(ddp.make_grid(ddp.ones(1, 2), { normalize = true })[1], { { 0, 0 } })
    assert_close(ddp.make_grid(ddp.tensor({ { 1 / 0, -1 / 0 } }), { normalize = true })[1], { { 1, 0 } })
  end)
end)

describe("save_image", function()
  it("writes torchvision's pixels", function()
    assert_close(saved(images, { nrow = 3, pad_value = 1 }), bytes_of("spec/logging/fixtures/grid.png"), 0)
  end)

  it("takes every dtype, and shows NaN as black", function()
    for _, dtype in ipairs({ "float64", "float32", "bfloat16", "float16" }) do
      local image = ddp.tensor({ { 0 / 0, 0.75, 1 / 0, -3 } }, dtype)
      assert_close(saved(image)[3], { { 0, 191, 255, 0 } }, 0)
    end
    for _, dtype in ipairs({ "int64", "int32", "bool" }) do
      assert_close(saved(ddp.tensor({ { 0, 1 } }):to(dtype))[1], { { 0, 255 } }, 0)
    end
    local bytes = ddp.tensor({ { 1, 2, 6 } }, "uint8")
    assert_close(saved(bytes)[2], { { 1, 2, 6 } }, 0)
    assert_close(saved(bytes, { normalize = true })[2], { { 0, 51, 255 } }, 0)
  end)

  it("refuses what it cannot write, and leaves the old file", function()
    process.with_folder({ ["old.png"] = "old" }, function(folder)
      local path = folder .. "/old.png"
      for _, case in ipairs({
        { 'ends in ".png"', images, folder .. "/picture.jpg" },
        { "there is no folder", images, folder .. "/missing/picture.png" },
        { "tensor must be a tensor", path, images },
        { "1 or 3 channels, but as {N, C, H, W} they are float32 {1, 5, 2, 3}", images:select(2, 1), path },
        { "not empty, but is float32 {0, 3, 2, 2}", ddp.zeros(0, 3, 2, 2), path },
        { "but is float32 {4}", ddp.zeros(4), path },
        { "image 2 is float32 {2, 3}", { images[1], images[1][1] }, path },
        { "tensor[2] must be a tensor", { images[1], 7 }, path },
        { "nrow must be", images, path, { nrow = 0 } },
        { "value_range[2] must be a number of at least 1", images, path, { value_range = { 1, 0 } } },
        { 'unknown option "rows"', images, path, { rows = 2 } },
      }) do
        assert_raises(function()
          ddp.save_image(unpack(case, 2))
        end, case[1])
      end
      assert.same({ path }, require("pl.dir").getfiles(folder))
      assert.equal("old", require("pl.utils").readfile(path))
    end)
  end)
end)
