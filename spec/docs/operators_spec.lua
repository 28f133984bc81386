local process = require("spec.support.process")
local utils = require("pl.utils")

local GENERATOR, PAGE = "scripts/docs/operators.lua", "docs/operators.md"

describe(PAGE, function()
  it("is what the operator table gives now", function()
    local fresh = process.assert_succeeded(process.run_script(GENERATOR, { device = "cpu" }))
    local advice = ("%s is stale; run: build/ddp-lua %s > %s"):format(PAGE, GENERATOR, PAGE)
    assert(fresh == utils.readfile(PAGE), advice)
  end)

  it("is refused while a function that is written in Lua has no comment", function()
    local flags = { "-e", "require('ddp').nn.functional.newcomer = print" }
    process.assert_failed(process.run_script(GENERATOR, { device = "cpu", flags = flags }), "F.newcomer", "comment")
  end)
end)
