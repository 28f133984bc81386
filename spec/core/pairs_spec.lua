require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local function keys_of(source)
  local keys = {}
  for key in pairs(source) do
    keys[#keys + 1] = key
  end
  return keys
end

describe("pairs", function()
  it("visits numbers, strings and booleans in sorted order, and then other keys", function()
    local source =
      { "one", "two", b = 1, B = 1, ab = 1, [true] = 1, [false] = 1, [-2.5] = 1, [10] = false, [print] = 1 }
    assert.same({ -2.5, 1, 2, 10, "B", "ab", "b", false, true, print }, keys_of(source))
    assert.same({}, keys_of(setmetatable({}, { __index = source })))
  end)

  it("lets a loop assign and clear fields", function()
    local source, seen = { a = 1, b = 2, c = 3, d = 4 }, {}
    for key, value in pairs(source) do
      seen[#seen + 1], source[key], source.b, source.d = key .. value, nil, nil, source.d and 9
    end
    assert.same({ "a1", "c3", "d9" }, seen)
  end)

  it("refuses what LuaJIT's does, at the script's line", function()
    tensors.assert_raises(function()
      for _ in pairs(nil) do
      end
    end, "bad argument #1 to 'pairs'")
    tensors.assert_raises(function()
      for _ in pairs(require("ddp").zeros(2)) do
      end
    end, "a tensor is not a list")
  end)

  it("numbers a vocabulary and averages metrics alike on all ranks, also before ddp is loaded", function()
    local code = [[
      local counts, words = {}, {}
      for word in ("the quick brown fox jumps over a lazy dog"):gmatch("%a+") do counts[word] = #word end
      for word in pairs(counts) do words[#words + 1] = word end
      assert(table.concat(words, " ") == "a brown dog fox jumps lazy over quick the")
      local dist = require("ddp").dist
      for word, length in pairs(counts) do assert(dist.mean(length) == #word) end
    ]]
    process.assert_succeeded(process.run_code(code, { ranks = 2 }))
  end)
end)
