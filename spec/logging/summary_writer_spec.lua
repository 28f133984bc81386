local ddp = require("ddp")
local event_files = require("spec.support.event_files")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("SummaryWriter", function()
  local folder, writer
  before_each(function()
    folder = process.make_folder({})
    writer = ddp.SummaryWriter(folder)
  end)
  after_each(function()
    writer:close()
    require("pl.dir").rmtree(folder)
  end)

  it("is checked by a reader that has RFC 3720's checksums", function()
    assert.equal(0x8A9136AA, event_files.crc32c(("\0"):rep(32)))
    assert.equal(0x62A8AB43, event_files.crc32c(("\255"):rep(32)))
    assert.equal(0xE3069283, event_files.crc32c("123456789"))
  end)

  it("writes what PyTorch writes for the same calls", function()
    local images = ddp.load("spec/logging/fixtures/grids.npz").images
    writer:add_scalar("loss", 0.1, { walltime = 1.5 })
    writer:add_scalar("größe/far", -math.huge, 2 ^ 40 + 1, 2)
    writer:add_scalar("before", 3, -1, 3)
    writer:add_scalar("new", 0.1, 300, 4, { new_style = true })
    writer:add_scalar("exact", 0.1, 5, 5, { new_style = true, double_precision = true })
    writer:add_text("note", "**naïve** 日本", 6, 6)
    local pixels = (images:clamp(0, 1) * 255):byte()
    writer:add_image("one", pixels[1], 7, 7)
    writer:add_image("turned", pixels[1]:permute(2, 3, 1), 8, 8, "HWC")
    writer:add_image("plane", (pixels[1][1] / 255):requires_grad_(), 9, 9, "HW")
    writer:add_images("many", pixels:reshape(15, 1, 2, 3), 10, 10)
    for position, bins in ipairs({ "tensorflow", 7, { -1, 0, 0.5, 1 }, "sturges", "sqrt", "auto" }) do
      writer:add_histogram("spread", images, 10 + position, bins, 10 + position)
    end
    writer:add_histogram("merged", images, 17, 12, 17, 4)
    writer:add_histogram("constant", ddp.ones(3), 18, 2, 18)

    local ours, theirs = event_files.values(folder), event_files.values("spec/logging/fixtures")
    assert.same({ 18, 18 }, { #ours, #theirs })
    for position, expected in ipairs(theirs) do
      local actual = ours[position]
      for _, image in ipairs({ actual.image, expected.image }) do
        assert(utils.writefile(folder .. "/image", image.png, true))
        image.png = ddp.load_image(folder .. "/image"):tolist()
      end
      for name, value in pairs(expected.histogram or {}) do
        assert_close(actual.histogram[name], value, 1e-12)
      end
      actual.histogram, expected.histogram = nil, nil
      assert.same(expected, actual)
    end
  end)

  it("takes tensors of any dtype, NaN and booleans, and notes the time", function()
    local values = { 0 / 0, true, ddp.tensor({ { 2 } }, "int64"), ddp.tensor(false), ddp.ones(1):requires_grad_() / 0 }
    for step, value in ipairs(values) do
      writer:add_scalar("x", value, ddp.tensor(step, "int64"))
    end
    assert_close(event_files.curve(folder, "x"), { { 1, 0 / 0 }, { 2, 1 }, { 3, 2 }, { 4, 0 }, { 5, math.huge } })
    assert.near(os.time(), event_files.values(folder)[1].wall_time, 600)
  end)

  it("counts only finite values in a histogram, however large or few", function()
    writer:add_histogram("h", { 0 / 0, 1e30, 1 / 0, -1e30, 0 })
    writer:add_histogram("h", ddp.tensor({ 0 / 0 }))
    writer:add_histogram("h", ddp.zeros(0, 3))
    writer:add_histogram("h", ddp.tensor(5, "int32"), { bins = ddp.tensor({ 0, 1 }) })
    for position, expected in ipairs({ { 3, 3, 1e30 }, { 0, 0, 0 }, { 0, 0, 0 }, { 1, 0, 5 } }) do
      local found = event_files.values(folder)[position].histogram
      assert.same(expected, { found.num, ddp.tensor(found.counts):sum():item(), found.max })
    end
  end)

  it("replaces bytes that are not UTF-8", function()
    writer:add_text("caf\233", "é\128 \237\160\128 😀\0")
    local value, mark = event_files.values(folder)[1], "\239\191\189"
    assert.equal("caf" .. mark .. "/text_summary", value.tag)
    assert.equal("é" .. mark .. " " .. mark:rep(3) .. " 😀\0", value.tensor.text)
  end)

  it("gives each curve of add_scalars a folder, and purges those too", function()
    writer:add_scalars("a/b", { train = 1, global_step = ddp.tensor(2) })
    writer:add_scalars("a/b", { train = 3 }, 1)
    writer:add_scalars({ main_tag = "a/b", tag_scalar_dict = { train = 4 }, global_step = 2 })
    assert.same({ { 0, 2 } }, event_files.curve(folder .. "/a_b_global_step", "a/b"))
    assert.same({ { 0, 1 }, { 1, 3 }, { 2, 4 } }, event_files.curve(folder .. "/a_b_train", "a/b"))
    ddp.SummaryWriter(folder, { purge_step = 1 }):add_scalars("a/b", { train = 5 }, { global_step = 1 })
    assert.same({ { 0, 1 }, { 1, 5 } }, event_files.curve(folder .. "/a_b_train", "a/b"))
  end)

  it("purges once, and goes on in a new file after close", function()
    for step = 1, 4 do
      writer:add_scalar("x", step, step)
    end
    local resumed = ddp.SummaryWriter(folder, { purge_step = 3, filename_suffix = ".resumed", flush_secs = 0 })
    resumed:add_scalar("x", 30, 3)
    resumed:close()
    resumed:close()
    resumed:add_scalar("x", 40, 4)
    resumed:flush()
    assert.same({ { 1, 1 }, { 2, 2 }, { 3, 30 }, { 4, 40 } }, event_files.curve(folder, "x"))
    assert.matches("%.resumed$", event_files.paths(folder)[3])
  end)

  it("makes folders, and gives writers files of their own, in order", function()
    local expected = {}
    for step = 1, 12 do
      ddp.SummaryWriter(folder .. "/deep/er/"):add_scalar("x", step, step)
      expected[step] = { step, step }
    end
    assert.equal(12, #event_files.paths(folder .. "/deep/er"))
    assert.same(expected, event_files.curve(folder .. "/deep/er", "x"))
  end)

  it("refuses bad arguments at the caller's line, and writes nothing", function()
    for _, case in ipairs({
      { "must have one element, but is float32 {2}", "add_scalar", "x", ddp.ones(2) },
      { "scalar_value must be a number", "add_scalar", "x", "1" },
      { "tag must be a string", "add_scalar", 1, 1 },
      { "global_step must be a whole number, not 1.5", "add_scalar", "x", 1, 1.5 },
      { 'unknown option "step"', "add_scalar", "x", 1, { step = 1 } },
      { "tag_scalar_dict.b must be", "add_scalars", "x", { a = 1, b = "2" }, 1 },
      { "a key of tag_scalar_dict", "add_scalars", "x", { 1, 2 } },
      { "text_string must be a string", "add_text", "x" },
      { 'must be "CHW" with 1 or 3 channels, but is float32 {8, 8, 3}', "add_image", "x", ddp.ones(8, 8, 3) },
      { 'must be "NCHW"', "add_images", "x", ddp.ones(3, 8, 8) },
      { "dataformats must be", "add_image", "x", ddp.ones(3, 8, 8), { dataformats = "HHW" } },
      { "bins must be", "add_histogram", "x", ddp.ones(2), 1, { 2, 1 } },
      { "values must be", "add_histogram", "x" },
    }) do
      assert_raises(function()
        writer[case[2]](writer, unpack(case, 3))
      end, case[2] .. ": ", case[1])
    end
    assert_raises(function()
      writer.add_scalar("x", 1)
    end, "with a colon")
    assert_raises(function()
      ddp.SummaryWriter(event_files.paths(folder)[1] .. "/run")
    end, "is a file, not a folder")
    assert.same({ {}, {} }, { event_files.values(folder), require("pl.dir").getdirectories(folder) })
  end)
end)
