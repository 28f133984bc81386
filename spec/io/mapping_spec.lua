local ddp = require("ddp")
local ffi = require("ffi")
local files = require("spec.support.files")
local idx = require("spec.support.idx")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

ffi.cdef("int truncate(const char *path, long length);")

local function sample()
  return {
    wide = ddp.randn(1500, 1000, { device = "cpu" }),
    half = ddp.randn(300, 200, { device = "cpu" }):to("bfloat16"),
    ids = ddp.arange(1, 20000, { device = "cpu" }),
    small = ddp.ones(3, { device = "cpu" }),
  }
end

local function with_file(named, options, use)
  files.with_sample(function(write)
    local path = write("")
    ddp.save(path, named, options)
    use(path, write)
  end)
end

local function is_mapped(path)
  return assert(utils.readfile("/proc/self/maps")):find(path:match("[^/]*$"), 1, true) ~= nil
end

describe("load with mmap", function()
  it("gives what a plain load does, through any copy, and unmaps with the last tensor", function()
    local named = sample()
    with_file(named, { checksum = true, metadata = { note = "x" } }, function(path)
      local mapped, metadata = ddp.load(path, { mmap = true })
      assert.is_true(is_mapped(path))
      assert.equal("x", metadata.note)
      for name, tensor in pairs(named) do
        assert.equal("cpu", mapped[name].device)
        assert.is_true(mapped[name]:equal(tensor), name)
        assert.is_true(mapped[name]:to("float64"):to(ddp.zeros(1).device):cpu():equal(tensor:to("float64")), name)
      end
      assert.is_true(mapped.wide:t():contiguous():equal(named.wide:t()))
      assert.is_true(mapped.wide:narrow(2, 7, 333):clone():equal(named.wide:narrow(2, 7, 333)))
      assert.is_true(ddp.empty(2, 1500, 1000):copy_(mapped.wide)[2]:cpu():equal(named.wide))
      mapped = nil -- luacheck: ignore 311
      collectgarbage()
      collectgarbage()
      assert.is_false(is_mapped(path))
    end)
  end)

  it("keeps changes from the file, and does not lose them to a copy or to a save over the file", function()
    local named = sample()
    with_file(named, {}, function(path)
      local mapped, expected = ddp.load(path, { mmap = true }), named.wide:clone()
      for _, tensor in ipairs({ mapped.wide, expected }) do
        tensor:narrow(1, 700, 3):add_(1)
        tensor[1500]:zero_()
      end
      assert.is_true(mapped.wide:clone():equal(expected))
      assert.is_true(ddp.load(path).wide:cpu():equal(named.wide))
      ddp.save(path, { other = mapped.wide:t(), wide = mapped.wide })
      assert.is_true(mapped.wide:equal(expected) and mapped.ids:equal(named.ids))
      assert.is_true(ddp.load(path).other:cpu():equal(expected:t()))
    end)
  end)

  it("raises once the file is cut short, and for a wrong checksum", function()
    with_file(sample(), { checksum = true }, function(path, write)
      local bytes, mapped = assert(utils.readfile(path, true)), ddp.load(path, { mmap = true })
      local row = mapped.wide[1500]
      row:sum()
      assert.equal(0, ffi.C.truncate(path, 1000))
      for _, use in ipairs({ row.sum, row.clone, row.tolist, tostring }) do
        tensors.assert_raises(function()
          use(row)
        end, "was cut short after it was mapped")
      end
      local damaged = write(bytes:sub(1, 3e6) .. "????" .. bytes:sub(3e6 + 5))
      tensors.assert_raises(function()
        ddp.load(damaged, { mmap = true, names = { "small" } })
      end, "its checksum is")
    end)
  end)

  it("reads what it cannot map", function()
    local values = ddp.arange(1, 20000, { dtype = "int32", device = "cpu" })
    with_file({ x = values }, {}, function(path, write)
      local bytes = assert(utils.readfile(path, true))
      local header = '{"x":{"dtype":"I32","shape":[20000],"data_offsets":[0,80000]}}'
      for _, form in ipairs({ idx.gzip(bytes), files.safetensors(header .. "   ", bytes:sub(-80000)) }) do
        assert.is_true(ddp.load(write(form), { mmap = true }).x:equal(values))
      end
    end)
  end)

  it("needs only the memory of what is kept", function()
    with_file({ weight = ddp.ones(1, 4096, { device = "cpu" }):expand(6144, 4096) }, {}, function(path)
      local result = process.run_code(([[
        local ddp = require("ddp")
        local function peak()
          return io.open("/proc/self/status"):read("*a"):match("VmHWM:%%s*(%%d+)") / 1024
        end
        local rows, columns = ddp.zeros(6144, 4096, { dtype = "uint8", device = "cpu" }), nil
        local before = peak()
        local weight = ddp.load(%q, { mmap = true }).weight
        rows:copy_(weight)
        columns = weight:narrow(2, 1, 256):t():to("bfloat16")
        assert(peak() - before < 30, peak() - before) -- of 96 MiB
        assert(rows:min():item() == 1 and columns:min():item() == 1)
      ]]):format(path))
      process.assert_succeeded(result)
    end)
  end)
end)

describe("load with names", function()
  it("reads only those, and refuses others", function()
    local named = sample()
    with_file(named, {}, function(path, write)
      local bytes = assert(utils.readfile(path, true))
      for _, mmap in ipairs({ false, true }) do
        local loaded = ddp.load(path, { names = { "small", "half" }, mmap = mmap })
        assert.is_true(loaded.small:cpu():equal(named.small) and loaded.half:cpu():equal(named.half))
        assert.is_nil(loaded.wide or loaded.ids)
      end
      assert.same({}, (ddp.load(path, { names = {} })))
      for names, message in pairs({
        [{ "small", "tall" }] = 'holds no tensor "tall"',
        small = "a list of names",
        [{ small = true }] = "a list of names",
      }) do
        tensors.assert_raises(function()
          ddp.load(path, { names = names })
        end, message)
      end
      tensors.assert_raises(function()
        ddp.load(write(bytes:sub(1, -2)), { names = { "ids" } })
      end, "cut short")
      for _, form in ipairs({ idx.gzip(files.fixture("own_types.safetensors")), files.fixture("types.npz") }) do
        local loaded = ddp.load(write(form), { names = { "int64" } })
        assert.same({ int64 = files.expected("int64") }, files.plain(loaded))
      end
    end)
  end)
end)
