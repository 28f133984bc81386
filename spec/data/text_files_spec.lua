local ddp = require("ddp")
local dir = require("pl.dir")
local permutation = require("ddp.data.permutation")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local data = ddp.data

describe("text data sets", function()
  local folder
  setup(function()
    folder = process.make_folder({})
  end)
  teardown(function()
    dir.rmtree(folder)
  end)

  local function saved(content, name)
    local path = folder .. "/" .. (name or "file")
    assert(utils.writefile(path, content, true))
    return path
  end

  local function assert_refused(text, fn, ...)
    local arguments = { ... }
    tensors.assert_raises(function()
      fn(unpack(arguments))
    end, text)
  end

  it("JsonLines finds each record and its line, among blank, short and long lines", function()
    math.randomseed(1)
    local lines, numbers, lengths = {}, {}, {}
    for index = 1, 3000 do
      for _ = 1, index == 7 and 9000 or math.random(-3, 2) do
        lines[#lines + 1] = ({ "", "\r", " \t" })[math.random(3)]
      end
      lengths[index] = index % 1000 == 0 and 600000 or math.random(0, 40)
      lines[#lines + 1] = ('{"n": %d, "s": "%s"}%s'):format(index, ("x"):rep(lengths[index]), ("\r"):rep(index % 2))
      numbers[index] = #lines
    end
    local rows = data.JsonLines(saved("\239\187\191" .. table.concat(lines, "\n")))
    assert.equal(3000, rows:size())
    for step = 1, 4000 do
      local index = step <= 3000 and step or math.random(3000)
      local row = rows:get(index)
      assert(row.n == index and #row.s == lengths[index] and rows:line_number(index) == numbers[index], index)
    end
    assert_refused("from 1 to 3000", rows.get, rows, 3001)
    assert.equal(0, data.JsonLines(saved("\n \n")):size())
  end)

  it("JsonLines names a bad line, also for an error of the transform", function()
    local path = saved('{"a": null}\n\n{"a": }\n' .. ("["):rep(3000) .. '\n"caf\233"\n{"b": 1}\n', "rows.jsonl")
    local rows = data.JsonLines(path)
    assert.equal(ddp.json.null, rows:get(1).a)
    assert.same({}, data.JsonLines(path, { null_as_nil = true }):get(1))
    assert_refused("rows.jsonl, line 3, column 7", rows.get, rows, 2)
    assert_refused("at most 2048 deep", rows.get, rows, 3)
    assert_refused("save the file as UTF-8", rows.get, rows, 4)
    rows = data.JsonLines(path, function(row)
      return row.a or row.missing.a, 2
    end)
    assert.same({ ddp.json.null, 2 }, { rows:get(1) })
    assert.matches("missing.* %(for .*rows.jsonl, line 6%)", select(2, pcall(rows.get, rows, 5)))
  end)

  it("JsonLines names the cause for a file of another kind", function()
    for content, text in pairs({
      ["\255\254{\0}\0"] = "UTF-16",
      ["{\0}\0"] = "UTF-16",
      ["\31\139\8\0"] = "gzip",
      ['[{"a": 1}, {"a": 2}]\n'] = "one JSON array",
      ['[\n  {"a": 1}\n]\n'] = "one JSON array",
      ['[{"a": 1},\n{"a": 2}]'] = "one JSON array",
      ['{\n  "a": 1\n}\n'] = "span several lines",
      ['{"a": 1}\r{"a": 2}\r'] = "carriage return",
    }) do
      assert_refused(text, data.JsonLines, saved(content))
    end
    local file = assert(io.open(saved("1\n2\n"), "r+"))
    assert(file:seek("set", 2 ^ 27) and file:write("\n") and file:close())
    assert_refused("line 3 is longer than the limit of 64 MB", data.JsonLines, folder .. "/file")
    assert_refused("is a folder", data.JsonLines, folder)
  end)

  it("TokenFile gives windows of the stored ids plus 1", function()
    local path = saved("\0\0\1\0\0\1\255\255\4\0\5\0\6\0")
    local windows = data.TokenFile(path, { length = 3 })
    assert.same({ 2, 7, "int64" }, { windows:size(), windows.token_count, windows:get(1).dtype })
    assert.same({ 65536, 5, 6 }, windows:get(2):tolist())
    local loader = data.Loader(data.TokenFile(path, { length = 3, stride = 2 }), { batch_size = 4 })
    assert.same({ { 1, 2, 257 }, { 257, 65536, 5 }, { 5, 6, 7 } }, loader:batches()():tolist())
    assert.same({ 0x1000002, 0x50000 }, data.TokenFile(path, 2, { dtype = "uint32", offset = 2 }):get(1):tolist())
    assert_refused("no whole number of int32 ids", data.TokenFile, path, { length = 1, dtype = "int32" })
    assert_refused("has 7 tokens, fewer than one window", data.TokenFile, path, { length = 8 })
    saved("\0\0")
    assert_refused("has been written to since it was opened", windows.get, windows, 2)
    assert_refused("is text", data.TokenFile, saved(("Some words. "):rep(10)), { length = 1 })
    assert_refused("is an npy file", data.TokenFile, saved("\147NUMPY\1\0"), { length = 1 })
  end)

  it("write_tokens writes a file whole or not at all", function()
    local path, parts = folder .. "/written/ids.bin", { { 1, 2 }, {}, ddp.tensor({ 257, 65536 }, "int64") }
    local function next_part()
      return table.remove(parts, 1)
    end
    dir.makepath(folder .. "/written")
    assert.equal(4, data.write_tokens(path, next_part))
    parts = { { 1 }, { 65537 } }
    assert_refused("id 2 is 65537, but uint16 holds ids from 1 to 65536", data.write_tokens, path, next_part)
    assert.equal("\0\0\1\0\0\1\255\255", utils.readfile(path, true))
    assert.same({ path }, dir.getallfiles(folder .. "/written"))
    data.write_tokens(path, { 65537 }, { dtype = "uint32" })
    assert.equal("\0\0\1\0", utils.readfile(path, true))
  end)

  it("a computed order has each index once, spread evenly", function()
    for _, count in ipairs({ 1, 2, 99, 100, 4099 }) do
      local indices = permutation.computed(count, { seed = 0, epoch = 1 })(0, count)
      assert.same(ddp.arange(count):tolist(), indices:sort():tolist())
    end
    local first = permutation.computed(1e9, { seed = 0, epoch = 1 })(0, 4000):double() / 1e9
    local second = permutation.computed(1e9, { seed = 0, epoch = 2 })(0, 4000):double() / 1e9
    -- Independent uniform numbers lie 1/3 apart on average.
    assert.near(1 / 3, (first - second):abs():mean():item(), 0.02)
    assert.near(1 / 3, (first:narrow(1, 2, 3999) - first:narrow(1, 1, 3999)):abs():mean():item(), 0.02)
  end)

  it("a loader shuffles and resumes more samples than memory could list", function()
    local function loader_of(count)
      local dataset = {}
      function dataset.size()
        return count
      end
      function dataset.get_batch(_, indices)
        return indices
      end
      return data.Loader(dataset, { batch_size = 4, shuffle = true })
    end
    local loader, resumed = loader_of(2 ^ 40), loader_of(2 ^ 40)
    local next_batch = loader:batches()
    next_batch()
    resumed:load_state_dict(loader:state_dict())
    assert.same(next_batch():tolist(), resumed:batches()():tolist())

    local count = 2 ^ 18 + 1
    resumed = loader_of(count)
    resumed:load_state_dict({ epochs_done = 0, position = 4, samples = count, seed = 0, shuffle = true })
    assert.same(permutation.stored(count, { seed = 0, epoch = 1 })(4, 4):tolist(), resumed:batches()():tolist())
    assert.is_nil(resumed:state_dict().computed_order)
  end)

  it("ranks stop if their files differ in one byte, but not in their names", function()
    ranks.run(2, function(ddp) -- luacheck: ignore 431
      local path, rank = os.tmpname(), ddp.dist.rank()
      for _, differs in ipairs({ false, true }) do
        local file = assert(io.open(path, "w"))
        assert(file:write(("1\n"):rep(5000), differs and rank or 0, "\n", ("1\n"):rep(5000)) and file:close())
        for _, dataset in ipairs({ ddp.data.JsonLines(path), ddp.data.TokenFile(path, { length = 2, offset = 0 }) }) do
          local loader = ddp.data.Loader(dataset, { global_batch_size = 2, device = ddp.dist.device() })
          local succeeded, message = pcall(loader:batches())
          assert(succeeded ~= differs and (succeeded or message:find("the same file")), tostring(message))
        end
      end
      os.remove(path)
    end)
  end)
end)
