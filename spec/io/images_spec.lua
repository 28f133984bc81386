local ddp = require("ddp")
local png_writer = require("ddp.internal.png")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function fixture(name)
  return assert(utils.readfile("spec/io/images/" .. name, true))
end

local function big_endian(number, width)
  return (bit.tohex(number, 2 * width):gsub("..", function(digits)
    return string.char(tonumber(digits, 16))
  end))
end

local function png_chunk(content)
  local sum = -1
  for position = 1, #content do
    sum = bit.bxor(sum, content:byte(position))
    for _ = 1, 8 do
      sum = bit.bxor(bit.rshift(sum, 1), bit.band(0xEDB88320, -bit.band(sum, 1)))
    end
  end
  return big_endian(#content - 4, 4) .. content .. big_endian(bit.bnot(sum), 4)
end

local function png_claiming(height, width)
  local png = fixture("wide.png")
  return png:sub(1, 8)
    .. png_chunk("IHDR" .. big_endian(width, 4) .. big_endian(height, 4) .. png:sub(25, 29))
    .. png:sub(34)
end

local function jpeg_claiming(height, width)
  return (
    fixture("baseline.jpg"):gsub("(\255\192...)....", function(start)
      return start .. big_endian(height, 2) .. big_endian(width, 2)
    end, 1)
  )
end

local function load_bytes(bytes)
  return process.with_folder({ ["image.jpg"] = bytes }, function(folder)
    return ddp.load_image(folder .. "/image.jpg")
  end)
end

describe("load_image", function()
  for number, case in ipairs(dofile("spec/io/images/expected.lua")) do
    local name, options, shape, digits = unpack(case)
    it(("gives PIL's and torchvision's pixels in case %d, of %s"):format(number, name), function()
      local width, samples = #digits / (shape[1] * shape[2] * shape[3]), {}
      for sample in digits:gmatch(("."):rep(width)) do
        samples[#samples + 1] = tonumber(sample, 16) / (16 ^ width - 1)
      end
      -- PIL rounds to bytes after each step, and builds of libjpeg may differ in their last bit.
      local is_rounded = name:find("jpg") or name:find("lossy") or options.resize
      local image = ddp.load_image("spec/io/images/" .. name, next(options) and options or nil)
      assert.equal("float32", image.dtype)
      assert.same(shape, image.shape)
      assert.near(0, (image - ddp.tensor(samples):view(shape)):abs():amax():item(), is_rounded and 1.01 / 255 or 1e-7)
    end)
  end

  it("normalises each channel", function()
    local path, mean, std = "spec/io/images/wide.png", { 0.1, 0.5, 0.7 }, { 0.2, 2, 1 }
    local plain = ddp.load_image(path)
    local expected = (plain - ddp.tensor(mean):view(3, 1, 1):cpu()) / ddp.tensor(std):view(3, 1, 1):cpu()
    assert_close(ddp.load_image(path, { normalize = { mean = mean, std = std } }), expected, 1e-6)
    assert_close(ddp.load_image(path, { normalize = { 0.5, 0.25 } }), plain * 4 - 2, 1e-6)
  end)

  it("tells the format by content, and overlooks what does not touch the pixels", function()
    local jpeg, png = fixture("tall.jpg"), fixture("wide.png")
    for name, variants in pairs({
      ["tall.jpg"] = {
        jpeg .. "a phone's video",
        jpeg:sub(1, -3) .. ("\0"):rep(100) .. "\255\217",
        (jpeg:gsub("\255\219", "stray bytes in the header\255\219", 1)),
        (jpeg:gsub("\255\219", "\255\225\0\16Exif\0\0II*\0\240\240\240\240\255\219", 1)),
      },
      ["wide.png"] = { png, png .. "more", png:sub(1, 33) .. png_chunk("iCCPbroken") .. png:sub(34) },
    }) do
      for _, bytes in ipairs(variants) do
        assert_close(load_bytes(bytes), ddp.load_image("spec/io/images/" .. name), 0)
      end
    end
  end)

  it("reads a JPEG whose restart intervals are padded", function()
    local padded = fixture("padded_restart.jpg")
    local clean, count = padded:gsub("\1\2\3\4\5\6\7\8\9\10\11\12\13\14\15\16\17\18\19\20\21\22\23\24\255", "\255")
    assert.equal(1, count)
    for _, bytes in ipairs({ padded, (clean:gsub("\255[\208-\215]", "stray%0")) }) do
      assert_close(load_bytes(bytes), load_bytes(clean), 0)
    end
  end)

  it("refuses a file that is cut anywhere", function()
    process.with_folder({}, function(folder)
      for _, name in ipairs({ "cmyk.jpg", "progressive.jpg", "palette4_transparent.png" }) do
        local bytes = fixture(name)
        for length = 1, #bytes - 1 do
          utils.writefile(folder .. "/cut", bytes:sub(1, length), true)
          assert_raises(function()
            ddp.load_image(folder .. "/cut")
          end, "load_image: " .. folder .. "/cut is cut short")
        end
      end
    end)
  end)

  it("names the file and the cause", function()
    local jpeg, png = fixture("tall.jpg"), fixture("wide.png")
    for _, case in ipairs({
      { "", "is empty" },
      { "plain text", "is not JPEG, PNG or WebP: it starts with the bytes 70 6c 61 69" },
      { "GIF89a", "is a GIF image by its content" },
      { "RIFF\8\0\0\0WEBPVP8 ", "is corrupt (WebP:" },
      { fixture("lossy.webp"):sub(1, -2), "is cut short" },
      { fixture("lossless_alpha.webp"):sub(1, 40) .. ("\255"):rep(600), "is corrupt (WebP:" },
      { "<html>404</html>", "is an HTML or XML page" },
      { jpeg:sub(1, -100) .. "\255\217", "is corrupt (JPEG: Corrupt JPEG data: premature end" },
      { jpeg:sub(1, -3) .. ("lost"):rep(20) .. "\255\217", "is corrupt (JPEG:" },
      { png:sub(1, 200) .. "????" .. png:sub(205), "is corrupt (PNG:" },
      { png:sub(1, 33) .. "\127\0\0\0eXIf" .. png:sub(34), "is cut short" },
      { png_claiming(24, 37), "is corrupt (PNG: Not enough image data)" },
      { png_claiming(16000, 15000), "is cut short or corrupt: it claims {16000, 15000} pixels" },
      { jpeg_claiming(16000, 15000), "is cut short or corrupt: it claims {16000, 15000} pixels" },
      { png_claiming(2 ^ 31 - 1, 2 ^ 31 - 1), "is too large" },
      { jpeg_claiming(60000, 60000), "is too large: it claims {60000, 60000} pixels, but the limit is 268435456" },
    }) do
      process.with_folder({ ["bad.jpg"] = case[1] }, function(folder)
        assert_raises(function()
          ddp.load_image(folder .. "/bad.jpg")
        end, folder .. "/bad.jpg " .. case[2])
      end)
    end
  end)

  it("refuses what is not a file, and a result past the limit", function()
    assert_raises(function()
      ddp.load_image("spec/io/images/absent.png")
    end, "absent.png cannot be read: No such file")
    assert_raises(function()
      ddp.load_image("spec/io/images")
    end, "is a folder")
    assert_raises(function()
      ddp.load_image("spec/io/images/wide.png", { resize = 100000 })
    end, "wide.png would become {100000, 160869} pixels")
  end)
end)

describe("the PNG writer", function()
  it("writes grey and RGB tensors of any layout", function()
    ddp.manual_seed(1)
    process.with_folder({}, function(folder)
      for _, channels in ipairs({ 1, 3 }) do
        local image = ddp.randint(0, 255, { channels, 7, 5 }):to("uint8"):transpose(2, 3)
        local path = folder .. "/written.png"
        png_writer.write(image, path)
        assert_close(ddp.load_image(path, { grayscale = channels == 1 }), image:float() / 255, 1e-7)
        assert.equal(utils.readfile(path, true), string.char(unpack(png_writer.encode(image):tolist())))
      end
    end)
  end)

  it("refuses other tensors, and reports a failed write", function()
    assert_raises(function()
      png_writer.encode(ddp.zeros(3, 2, 2))
    end, "must be uint8 {1 or 3, height, width}, not float32 {3, 2, 2}")
    assert_raises(function()
      png_writer.encode(ddp.zeros(3, 0, 2):to("uint8"))
    end, "must have from 1 to")
    assert_raises(function()
      png_writer.write(ddp.zeros(1, 2, 2):to("uint8"), "spec/no such folder/image.png")
    end, "spec/no such folder/image.png")
  end)
end)
