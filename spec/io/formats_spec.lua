local ddp = require("ddp")
local files = require("spec.support.files")
local idx = require("spec.support.idx")
local process = require("spec.support.process")

describe("ddp.load", function()
  it("gives advice on a pickle, zipped or not", function()
    for _, name in ipairs({ "pickled.pt", "legacy.pt" }) do
      files.assert_refused(files.fixture(name), "is a pickle", "safetensors.torch.save_file")
    end
    files.assert_refused(idx.gzip(files.fixture("legacy.pt")), "is a pickle")
  end)

  it("names the files that failed downloads leave", function()
    files.assert_refused("", "is empty")
    files.assert_refused("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull")
    files.assert_refused("\n<!DOCTYPE html><title>404</title>", "a web page")
    files.assert_refused("Entry not found\n", 'the text "Entry not found"')
    files.assert_refused('{"metadata": {}, "weight_map": {}}', "JSON text")
    files.assert_refused(("\0"):rep(100), "starts with the bytes 00 00 00 00")
  end)

  it("names a file that does not fit in memory, though saving one needs no room for it", function()
    local code = [[
      local ddp = require("ddp")
      local path = arg[0] .. ".safetensors"
      ddp.save(path, { a = ddp.ones(1):expand(200000), b = ddp.ones(1):expand(200000) })
      ddp.set_memory_limit(1200000)
      local _, message = pcall(ddp.load, path)
      assert(message:find(path .. " does not fit", 1, true), message)
      assert(ddp.memory_stats().allocated_bytes < 1000)
      ddp.set_memory_limit(10e6)
      ddp.save(path, { larger_than_memory = ddp.ones(1):expand(2, 3e6) })
    ]]
    process.assert_succeeded(process.run_code(code, { device = "cpu" }))
  end)

  it("hands its results straight to save, and to load_state_dict", function()
    local source, target, x = ddp.nn.Linear(3, 2), ddp.nn.Linear(3, 2), ddp.randn(4, 3)
    files.with_sample(function(write)
      local path = write("")
      ddp.save(path, source:state_dict(), { metadata = { format = "pt" } })
      ddp.save(path, ddp.load(path))
      assert.same({ format = "pt" }, select(2, ddp.load(path)))
      target:load_state_dict(ddp.load(path))
    end)
    assert.same(source(x):tolist(), target(x):tolist())
  end)
end)
