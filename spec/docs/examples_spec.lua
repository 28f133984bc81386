-- The Lua blocks of a page run in order, as one script. A line that ends in `--> text` must print that text.
local dir = require("pl.dir")
local lfs = require("lfs")
local process = require("spec.support.process")
local utils = require("pl.utils")

-- The tutorial has a spec of its own.
local PAGES = { "README.md" }
for _, page in ipairs(dir.getfiles("docs", "*.md")) do
  if page ~= "docs/tutorial.md" and utils.readfile(page):find("\n```lua\n", 1, true) then
    table.insert(PAGES, page)
  end
end
table.sort(PAGES)
local RANKS = { ["docs/collectives.md"] = 3, ["docs/global-batches.md"] = 2, ["docs/sharding.md"] = 2 }

-- The names that docs/tensors.md introduces, and a print that says which line called it. All on the first line, which
-- holds a page's title, so that the script's line numbers are the page's.
local PRELUDE = table.concat({
  "local ddp = require('ddp') local nn, optim, data, dist = ddp.nn, ddp.optim, ddp.data, ddp.dist",
  "local F = nn.functional",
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
  for _, page in ipairs(PAGES) do
    it("run, and print what " .. page .. " says", function()
      local script, expected = script_of(page)
      assert(next(expected) or page == "README.md", "the page has no example with a result")
      local printed = {}
      local output = process.with_folder({}, function(folder)
        -- Examples write files, and read a few of the specs'.
        assert(lfs.link(lfs.currentdir() .. "/spec", folder .. "/spec", true))
        local options = { device = "cpu", ranks = RANKS[page], folder = folder }
        local result = process.run_code(script, options)
        os.remove(folder .. "/spec")
        return process.assert_succeeded(result)
      end)
      for number, text in output:gmatch("line (%d+)\t([^\n]*)") do
        printed[tonumber(number)] = text:gsub("\t", " ")
      end
      assert.same(expected, printed)
    end)
  end
end)
