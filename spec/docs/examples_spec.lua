-- The Lua blocks of a page run in order, as one script. A line that ends in `--> text` must print that text.
local process = require("spec.support.process")
local utils = require("pl.utils")

local PAGES = {
  "tensors",
  "autograd",
  "modules",
  "training",
  "images",
  "logging",
  "checkpoints",
  "from-pytorch",
  "data-parallel",
  "csv",
  "inspecting",
  "files",
  "profiling",
}

-- The names that docs/tensors.md introduces, and a print that says which line called it. All on the first line, which
-- holds a page's title, so that the script's line numbers are the page's.
local PRELUDE = table.concat({
  "local ddp = require('ddp') local nn, optim, data = ddp.nn, ddp.optim, ddp.data local F = nn.functional",
  "local plain_print = print",
  "local function print(...) plain_print('line ' .. debug.getinfo(2, 'l').currentline, ...) end",
  "ddp.manual_seed(1)",
}, " ")

local function script_of(page)
  local lines, expected, is_code = {}, {}, false
  for number, line in ipairs(utils.readlines(page)) do
    is_code = is_code and line ~= "```"
    lines[number] = is_code and line or ""
    expected[number] = lines[number]:match("%-%-> (.*)$")
    is_code = is_code or line == "```lua"
  end
  return PRELUDE .. table.concat(lines, "\n"), expected
end

describe("the manual's examples", function()
  for _, name in ipairs(PAGES) do
    local page = ("docs/%s.md"):format(name)
    it("run, and print what " .. page .. " says", function()
      local script, expected = script_of(page)
      assert.is_not_nil(next(expected), "the page has no example with a result")
      local printed = {}
      local output = process.assert_succeeded(process.run_code(script, { device = "cpu" }))
      for number, text in output:gmatch("line (%d+)\t([^\n]*)") do
        printed[tonumber(number)] = text:gsub("\t", " ")
      end
      assert.same(expected, printed)
    end)
  end
end)
