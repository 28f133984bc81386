local ddp = require("ddp")
local files = require("spec.support.files")
local tensors = require("spec.support.tensors")

local function npy_of(dtype, shape, data)
  return files.npy(("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n"):format(dtype, shape), data)
end

describe("loading npy", function()
  it("reads each version as NumPy wrote it, and gzip", function()
    for _, name in ipairs({ "version1.npy", "version2.npy", "version3.npy", "version1.npy.gz" }) do
      assert.same(files.expected("float32"), files.plain(files.load(files.fixture(name))))
    end
  end)

  it("reads headers as other writers spell them", function()
    for _, header in ipairs({
      '{"shape":(2,),"fortran_order":False,"descr":"<i2"}',
      "{ u'fortran_order' : True , u'descr' : '=i2' , u'shape' : ( 2L , ) , }  \n",
      "{'descr': 'i2', 'shape': (2), 'fortran_order': False}",
    }) do
      assert.same({ 1, -32768 }, files.load(files.npy(header, "\1\0\0\128")):tolist())
    end
    assert.same({ 2, 0 }, files.load(files.npy("{'descr':'<f4','fortran_order':True,'shape':(2,0)}")).shape)
  end)

  it("keeps the largest unsigned values, or refuses them", function()
    assert.equal(65535, files.load(npy_of("'<u2'", "()", "\255\255")):item())
    assert.equal(2 ^ 32 - 1, files.load(npy_of("'>u4'", "()", "\255\255\255\255")):item())
    assert.equal(2 ^ 62, files.load(npy_of("'>u8'", "()", "\64\0\0\0\0\0\0\0")):item())
    files.assert_refused(npy_of("'>u8'", "()", "\128\0\0\0\0\0\0\0"), "9223372036854775808", "float64")
  end)

  it("gives advice on arrays that are not of real numbers", function()
    files.assert_refused(npy_of("'|O'", "(1,)", "\128\2N."), "Python objects", "numpy.savez")
    files.assert_refused(npy_of("[('x', '<f4')]", "(1,)", "1234"), "structured", "each field")
    files.assert_refused(npy_of("'<c8'", "(1,)", "12345678"), "complex", "a.real")
    files.assert_refused(npy_of("'<U1'", "(1,)", "1234"), "strings")
    files.assert_refused(npy_of("'<M8[s]'", "(1,)", "12345678"), "dates")
    files.assert_refused(npy_of("'<f16'", "(0,)"), "'<f16'", "astype")
  end)

  it("refuses a damaged file before allocating", function()
    local before = ddp.memory_stats().allocations
    local sound = npy_of("'|u1'", "(2,)", "12")
    files.assert_every_cut_refused(sound)
    files.assert_refused(sound .. sound, "too long")
    files.assert_refused(files.patched(sound, 7, "\4"), "version 4.0")
    files.assert_refused("\147NUMPY\2\0\255\255\255\255{", "the limit is")
    files.assert_refused(npy_of("'|u1'", "(1000000, 1000)", "12"), "1000000000 bytes, but 2 follow")
    files.assert_refused(npy_of("'|u1'", "(4294967296, 4294967296)"), "no file can hold")
    files.assert_refused(npy_of("'|u1'", "(99999999999999999999,)"), "a size")
    files.assert_refused(npy_of("'|u1'", "(-1,)"), "a size")
    files.assert_refused(npy_of("'|u1'", "(1,1,1,1,1,1,1,1,1)", "1"), "9 dimensions")
    files.assert_refused(npy_of("'|u1', 'descr': '|i1'", "()", "1"), "repeated key 'descr'")
    files.assert_refused(npy_of("print('x')", "()"), "a quoted word")
    files.assert_refused(files.npy("{'descr': '|u1', 'shape': ()}", "1"), "lacks 'fortran_order'")
    assert.equal(before, ddp.memory_stats().allocations)
  end)
end)

describe("loading npz", function()
  it("reads every type, also big-endian in Fortran order", function()
    local expected = {}
    for name in ("bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"):gmatch("%S+") do
      expected[name], expected[name .. " swapped"] = files.expected(name), files.expected(name)
    end
    assert.same(expected, files.plain((files.load(files.fixture("types.npz")))))
  end)

  it("reads stored archives, empty ones, and those that an archiver packed", function()
    local loaded = files.load(files.fixture("stored.npz"))
    assert.same({ dtype = "float64", shape = {}, values = 7 }, files.plain(loaded.arr_0))
    assert.same(ddp.arange(24):view(2, 3, 4):tolist(), loaded.cube:tolist())
    assert.is_true(loaded.cube:is_contiguous())
    assert.same({}, (files.load(files.fixture("nothing.npz"))))
    local expected = { ["run/a"] = { dtype = "int32", shape = { 1 }, values = { 1 } } }
    assert.same(expected, files.plain((files.load(files.fixture("repacked.npz")))))
  end)

  it("gives strings as metadata, and fails for another type only when it is looked up", function()
    local arrays, texts = files.load(files.fixture("with_class_names.npz"))
    assert.same(
      { { 3, 2 }, { 3 }, { "cat", "dog" } },
      { arrays.x.shape, arrays.y.shape, ddp.json.decode(texts.classes) }
    )
    arrays, texts = files.load(files.fixture("mixed.npz"))
    assert.same({ x = { dtype = "int32", shape = { 1 }, values = { 1 } } }, files.plain(arrays))
    assert.same({ note = "größer", grid = '[["a","é😀"],["","d"]]', codes = '["ab","c"]' }, texts)
    assert.is_nil(arrays.absent)
    local advice =
      { settings = "Python objects", days = "dates", records = "structured", raw = "|S1", note = "metadata" }
    for name, text in pairs(advice) do
      tensors.assert_raises(function()
        local _ = arrays[name]
      end, name .. ".npy", text)
    end
  end)

  it("gives the same arrays or an error, wherever it is cut or a bit is flipped", function()
    for _, name in ipairs({ "stored.npz", "deflated.npz" }) do
      local bytes = files.fixture(name)
      local expected = files.plain((files.load(bytes)))
      files.assert_every_cut_refused(bytes)
      files.with_sample(function(write)
        for position = 1, #bytes do
          local path = write(files.flipped(bytes, position))
          local succeeded, result = pcall(ddp.load, path)
          if succeeded then
            assert.same(expected, files.plain(result))
          else
            assert.matches(path, result, 1, true)
          end
        end
      end)
    end
  end)

  it("refuses sizes that deflate cannot give, other methods, and repeated names", function()
    local bytes = files.fixture("deflated.npz")
    local directory = bytes:find("PK\1\2", 1, true)
    files.assert_refused(files.patched(bytes, directory + 24, files.little_endian(2e9, 4)), "claims 2000000000 bytes")
    files.assert_refused(files.patched(bytes, directory + 20, files.little_endian(2e9, 4)), "more than the file's")
    files.assert_refused(files.patched(bytes, directory + 10, "\12"), "zip method 12")
    files.assert_refused(files.patched(bytes, directory + 8, "\1"), "encrypted")
    files.assert_refused(files.fixture("ambiguous.npz"), 'several arrays named "a"')
    files.assert_refused(files.fixture("no_arrays.npz"), "no npy file")
  end)
end)
