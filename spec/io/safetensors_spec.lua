local ddp = require("ddp")
local files = require("spec.support.files")
local idx = require("spec.support.idx")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local function saved(named, options)
  return files.with_sample(function(write)
    local path = write("")
    ddp.save(path, named, options)
    return (utils.readfile(path, true))
  end)
end

local function entry(name, dtype, shape, first, last)
  return ('"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%.0f,%.0f]}'):format(name, dtype, shape, first, last)
end

local function file_of(data, ...)
  return files.safetensors("{" .. table.concat({ ... }, ",") .. "}", data)
end

describe("loading safetensors", function()
  it("reads each of our dtypes as PyTorch wrote it, plain or gzip", function()
    local expected = {
      scalar = { dtype = "float32", shape = {}, values = 7 },
      empty = { dtype = "float32", shape = { 0, 3 }, values = {} },
    }
    for name in ("bool uint8 int32 int64 float16 bfloat16 float32 float64"):gmatch("%S+") do
      expected[name] = files.expected(name)
    end
    local bytes = files.fixture("own_types.safetensors")
    for _, form in ipairs({ bytes, idx.gzip(bytes) }) do
      local loaded, metadata = files.load(form)
      assert.same(expected, files.plain(loaded))
      assert.same({ format = "pt" }, metadata)
      assert.equal(ddp.zeros(1).device, loaded.scalar.device)
    end
  end)

  it("widens other integers, and every 8-bit float as PyTorch does", function()
    local loaded, metadata = ddp.load("spec/io/fixtures/other_types.safetensors", { device = "cpu" })
    for name in ("int8 int16 uint16 uint32 uint64"):gmatch("%S+") do
      assert.same(files.expected(name), files.plain(loaded[name]))
    end
    for _, name in ipairs({ "float8_e4m3fn", "float8_e5m2" }) do
      assert.equal("float16", loaded[name].dtype)
      tensors.assert_close(loaded[name], loaded[name .. " as float16"], 0)
    end
    assert.equal("cpu", loaded.int8.device)
    assert.same({}, metadata)
  end)

  it("reads unaligned data, in any order, with empty tensors between", function()
    local a, b = entry("a", "F32", "1", 1, 5), entry("b", "BOOL", "", 0, 1)
    local loaded = files.load(file_of("\2\0\0\192\63", a, entry("c", "I8", "0", 1, 1), b, '"__metadata__":null'))
    assert.same({ 1.5 }, loaded.a:tolist())
    assert.equal(1, loaded.b:long():item())
    assert.same({ 0 }, loaded.c.shape)
  end)

  it("is not misled by a header whose length spells the start of gzip, a pickle or IDX", function()
    local header = "{" .. entry("a", "U8", "", 0, 1) .. "}"
    for _, length in ipairs({ 0x8B1F, 0x0280, 0x080000 }) do
      assert.equal(9, files.load(files.safetensors(header .. (" "):rep(length - #header), "\9")).a:item())
    end
  end)

  it("refuses a header that does not describe the data", function()
    local a = entry("a", "U8", "2", 0, 2)
    files.assert_refused(file_of("12345", a, entry("b", "U8", "2", 3, 5)), 'hole of 1 bytes before "b"')
    files.assert_refused(file_of("123", entry("b", "U8", "2", 1, 3)), 'hole of 1 bytes before "b"')
    files.assert_refused(file_of("123", a, entry("b", "U8", "2", 1, 3)), '"a" and "b" overlap')
    files.assert_refused(file_of("12", a, a), "duplicate")
    files.assert_refused(file_of("123", a), "too long")
    files.assert_refused(file_of("12", entry("a", "F32", "2", 0, 2)), '"a" in', "float32 {2} is 8 bytes")
    files.assert_refused(file_of("", entry("a", "U8", "-1", 1, 0)), "shape must hold whole numbers")
    files.assert_refused(file_of("1", entry("a", "U8", "1.0", 0, 1)), "shape must hold whole numbers")
    files.assert_refused(file_of("1", entry("a", "U8", "1,1,1,1,1,1,1,1,1", 0, 1)), "9 dimensions")
    files.assert_refused(file_of("12345678", entry("a", "C64", "1", 0, 8)), 'dtype "C64"', "convert it")
    files.assert_refused(file_of("", '"a":3'), "needs a dtype")
    files.assert_refused(file_of("", '"__metadata__":{"step":3}'), '"step" is not a string')
    files.assert_refused(file_of("", '"a":' .. ("["):rep(5000)), "5001 lists and objects")
    files.assert_refused(file_of("", '"a":'), "not valid JSON")
    files.assert_every_cut_refused(file_of("12", a))
  end)

  it("allocates nothing for a size that the file cannot back", function()
    local before = ddp.memory_stats().allocations
    local small, large = entry("a", "U8", "1", 0, 1), entry("b", "U8", "1000000000", 1, 1e9 + 1)
    files.assert_refused(file_of("123", small, large), "1000000001 bytes, but 3 follow")
    files.assert_refused(file_of("", entry("a", "F32", "4294967296,4294967296", 0, 0)), "no file can hold")
    files.assert_refused(files.little_endian(9e7, 8) .. "{}", "90000000 bytes, but 2 follow")
    files.assert_refused(files.little_endian(2 ^ 40, 8) .. '{"a":1}', "the limit is 100000000")
    files.assert_refused(("\255"):rep(8) .. '{"a":1}', "the limit is 100000000")
    assert.equal(before, ddp.memory_stats().allocations)
  end)
end)

describe("saving safetensors", function()
  it("writes a sorted, padded header and aligned data", function()
    local header = '{"__metadata__":{"a":"1","b":"é"},'
      .. table.concat({ entry("x", "F32", "", 0, 4), entry("y", "F32", "0,2", 4, 4), entry("m", "U8", "2", 4, 6) }, ",")
      .. "}"
    local named = { m = ddp.tensor({ 1, 2 }, { dtype = "uint8" }), y = ddp.zeros(0, 2), x = ddp.tensor(1.5) }
    local expected = files.safetensors(header .. (" "):rep(-#header % 8), "\0\0\192\63\1\2")
    assert.equal(expected, saved(named, { metadata = { b = "é", a = "1" } }))
    assert.equal(files.safetensors("{}      "), saved({}))
  end)

  it("keeps every dtype, layout and name, and tied tensors", function()
    local named, metadata = files.load(files.fixture("own_types.safetensors"))
    local x = ddp.randn(3, 4, { requires_grad = true })
    named.x, named.tied, named.transposed, named.part = x, x, x:t(), x:narrow(2, 2, 2)
    named.repeated, named['"\\\n.é'], named[""] = x[1]:expand(2, 4), x[2], x[3]
    named.metadata, named.state_dict, metadata.zeros = x * 2, x * 3, "a\0b"
    metadata.brackets = '"' .. ("{"):rep(5000)
    local loaded, loaded_metadata = files.load(saved(named, { metadata = metadata }))
    assert.same(files.plain(named), files.plain(loaded))
    assert.same(metadata, loaded_metadata)
    assert.is_false(loaded.x.requires_grad)
  end)

  it("copies a large view piece by piece", function()
    local row = ddp.arange(1, 1500, { device = "cpu" })
    local view = row:expand(1, 2, 801, 1500):transpose(3, 4)
    files.with_sample(function(write)
      local path = write("")
      ddp.save(path, { view = view }, { checksum = true })
      assert.is_true(ddp.equal(view, ddp.load(path, "cpu").view))
    end)
  end)

  it("adds a checksum that notices a flipped bit anywhere", function()
    local named = { a = ddp.ones(2, 3), b = ddp.ones(2):gt(0) }
    local bytes = saved(named, { metadata = { step = "12" }, checksum = true })
    assert.same(files.plain(named), files.plain((files.load(bytes))))
    local key_first, key_last = bytes:find("ddp_checksum")
    files.with_sample(function(write)
      for position = 1, #bytes do
        local succeeded, _, metadata = pcall(ddp.load, write(files.flipped(bytes, position)))
        assert.equal(position >= key_first and position <= key_last, succeeded)
        assert.is_nil(metadata and metadata.ddp_checksum)
      end
    end)
    files.assert_refused(bytes:gsub("%[2,3%]", "[3,2]"), "its checksum is")
    files.assert_refused(bytes:gsub("F32", "I32"), "its checksum is")
  end)

  it("renews a checksum that comes with loaded metadata", function()
    local _, first = files.load(saved({ a = ddp.ones(1) }, { checksum = true }))
    local _, second = files.load(saved({ a = ddp.zeros(1) }, { metadata = first }))
    assert.is_string(second.ddp_checksum)
    assert.not_equal(first.ddp_checksum, second.ddp_checksum)
  end)

  it("says what is wrong with its arguments", function()
    local x, table_layer = ddp.ones(1), ddp.nn.Embedding(3, 2, { sparse = true })
    table_layer(ddp.arange(2)):sum():backward()
    files.with_sample(function(write)
      local path = write("old")
      for _, case in ipairs({
        { "tensors by name, such as { x = x }", path, x },
        { "model:state_dict()", path, table_layer },
        { "path must be the name of a file", { x = x }, path },
        { "path must be the name of a file", path .. "\0.new", {} },
        { "must be names", path, { x } },
        { '"step" is 3, not a tensor', path, { step = 3 } },
        { "reserves the name", path, { __metadata__ = x } },
        { "must be UTF-8", path, { ["\255"] = x } },
        { '"g" is sparse', path, { g = table_layer.weight.grad } },
        { "metadata.step must be a string", path, {}, { metadata = { step = 3 } } },
        { "must be UTF-8", path, {}, { metadata = { bytes = "\255" } } },
        { 'unknown option "format"', path, {}, { format = "pt" } },
      }) do
        tensors.assert_raises(function()
          ddp.save(unpack(case, 2))
        end, "save: ", case[1])
      end
      assert.equal("old", utils.readfile(path))
    end)
  end)
end)
