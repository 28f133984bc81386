local process = require("spec.support.process")
local utils = require("pl.utils")

local CACHE = os.getenv("XDG_CACHE_HOME") or (os.getenv("HOME") or "") .. "/.cache"

--- The language server, on the PATH or where scripts/lint puts it.
local function find_server()
  local script = "PATH=$PATH:$0/ddp-lua/linters/bin command -v lua-language-server"
  return process.run_command({ "bash", "-c", script, CACHE }).stdout:match("[^\n]+")
end

local MISSPELT = [[
local ddp = require("ddp")
local x = ddp.randn(2, 3)
print(ddp.nn.Linaer, ddp.nn.functional.rleu, ddp.dist.rnak, ddp.zerso)
print(x:sofmax(1), ddp.nn.Linear(3, 2)(x):summ(), (x * 2):maen())
ddp.optim.SGD({}, { lr = 0.1 }):stpe()
]]

describe("the editor's definitions", function()
  it("pass the README's example and train.lua, and flag misspelt names", function()
    local files = {
      ["readme.lua"] = utils.readfile("README.md"):match("```lua\n(local ddp.-)```"),
      ["train.lua"] = utils.readfile("scripts/train.lua"),
      ["misspelt.lua"] = MISSPELT,
    }
    assert.is_string(files["readme.lua"])
    process.with_folder({}, function(library)
      process.assert_succeeded(process.run({ "scripts/docs/definitions.lua", library }, { device = "cpu" }))
      assert(loadfile(library .. "/ddp.lua"))
      local server = find_server()
      if not server then
        return pending("lua-language-server is missing; scripts/lint installs it")
      end
      files[".luarc.json"] = ('{ "runtime.version": "LuaJIT", "workspace.library": [%q] }'):format(library)
      process.with_folder(files, function(workspace)
        local report = workspace .. "/report.json"
        process.run_command({
          server,
          "--check=" .. workspace,
          "--checklevel=Warning",
          "--check_format=json",
          "--check_out_path=" .. report,
          "--logpath=" .. library .. "/log",
          "--metapath=" .. library .. "/.meta",
        }, { timeout = 180 })
        local found = {}
        for address, problems in pairs(require("dkjson").decode(assert(utils.readfile(report)))) do
          for _, problem in ipairs(problems) do
            local name = address:find("misspelt") and problem.message:match("^Undefined field `(.*)`")
            found[#found + 1] = name or address .. ": " .. problem.message
          end
        end
        table.sort(found)
        assert.same({ "Linaer", "maen", "rleu", "rnak", "sofmax", "stpe", "summ", "zerso" }, found)
      end)
    end)
  end)
end)
