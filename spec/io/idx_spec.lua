local ddp = require("ddp")
local idx = require("spec.support.idx")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local function read(bytes)
  return process.with_folder({ ["sample.idx"] = bytes }, function(folder)
    return ddp.load(folder .. "/sample.idx")
  end)
end

local function assert_refused(bytes, ...)
  local texts = { ... }
  process.with_folder({ ["sample.idx"] = bytes }, function(folder)
    tensors.assert_raises(function()
      ddp.load(folder .. "/sample.idx")
    end, folder .. "/sample.idx", unpack(texts))
  end)
end

describe("the IDX reader", function()
  local SIX = idx.header(0x08, { 2, 3 }) .. "\1\2\3\4\5\255"

  for _, case in ipairs({
    { 0x08, "\0\200", "uint8", { 0, 200 } },
    { 0x09, "\127\254", "int32", { 127, -2 } },
    { 0x0B, "\1\2\255\254", "int32", { 258, -2 } },
    { 0x0C, "\1\0\0\2\128\0\0\0", "int32", { 16777218, -2147483648 } },
    { 0x0D, "\63\192\0\0\192\32\0\0", "float32", { 1.5, -2.5 } },
    { 0x0E, "\63\185\153\153\153\153\153\154\192\4\0\0\0\0\0\0", "float64", { 0.1, -2.5 } },
  }) do
    it(("reads type 0x%02X, plain and gzip"):format(case[1]), function()
      local bytes = idx.header(case[1], { 2 }) .. case[2]
      for _, tensor in ipairs({ read(bytes), read(idx.gzip(bytes)) }) do
        assert.equal(case[3], tensor.dtype)
        assert.same(case[4], tensor:tolist())
      end
    end)
  end

  it("reads matrices, scalars and empty arrays", function()
    assert.same({ { 1, 2, 3 }, { 4, 5, 255 } }, read(SIX):tolist())
    assert.equal(7, read(idx.header(0x08, {}) .. "\7"):item())
    assert.same({ 0, 28 }, read(idx.header(0x0D, { 0, 28 })).shape)
  end)

  it("reads values across its chunks, also from gzip files that were joined", function()
    local count, parts = 70000, {}
    for value = 1, count do
      parts[value] = string.char(0, math.floor(value / 65536), math.floor(value / 256) % 256, value % 256)
    end
    local bytes = idx.header(0x0C, { count }) .. table.concat(parts)
    assert.is_true(ddp.equal(read(bytes):long(), ddp.arange(count)))
    assert.is_true(ddp.equal(read(idx.gzip(bytes:sub(1, 999)) .. idx.gzip(bytes:sub(1000))):long(), ddp.arange(count)))
  end)

  it("refuses a file that is cut anywhere", function()
    for length = 0, #SIX - 1 do
      assert_refused(SIX:sub(1, length), "cut short")
    end
    local packed = idx.gzip(SIX)
    for length = 2, #packed - 1 do
      assert_refused(packed:sub(1, length), "cut short")
    end
  end)

  it("refuses extra data, a wrong checksum and other formats", function()
    assert_refused(SIX .. "x", "too long", "uint8 {2, 3}")
    assert_refused(idx.gzip(SIX .. "x"), "too long")
    local packed = idx.gzip(SIX)
    assert_refused(packed:sub(1, -9) .. "\0\0\0\0" .. packed:sub(-4), "corrupt")
    assert_refused("<html>Not found</html>", "a web page")
    assert_refused(idx.header(0x08, { 1, 1, 1, 1, 1, 1, 1, 1, 1 }) .. "x", "9 dimensions")
  end)

  it("allocates nothing for a size that the file cannot back", function()
    local before = ddp.memory_stats().allocations
    local boast = idx.header(0x08, { 1000000, 1000 }) .. "abc"
    assert_refused(boast, "1000000000 bytes, but 3 follow")
    assert_refused(idx.gzip(boast), "1000000000 bytes, but 3 follow")
    assert_refused(idx.header(0x0E, { 4e9, 4e9, 4e9 }), "no file can hold")
    assert.equal(before, ddp.memory_stats().allocations)
  end)

  it("names a missing file and a folder", function()
    process.with_folder({}, function(folder)
      tensors.assert_raises(function()
        ddp.load(folder .. "/absent")
      end, folder .. "/absent", "No such file")
      tensors.assert_raises(function()
        ddp.load(folder)
      end, "is a folder")
    end)
  end)
end)
