local ddp = require("ddp")
local process = require("spec.support.process")

local SCRIPT = [[
  require("ddp").options("Does a job.", {
    { "--steps", "count", default = 3, help = "how many" },
    { "--mode", { "fast", "exact" } },
    { "--quiet", "flag" },
  })
  print("ran")
]]

describe("ddp.options", function()
  it("reads values in both spellings, and fills in defaults", function()
    local declared = {
      { "--batch-size", "count", default = 8 },
      { "--lr", "positive", default = 1 },
      { "--shift", "number" },
      { "--data", "path" },
      { "--mode", { "fast", "exact" }, default = "fast" },
      { "--quiet", "flag" },
    }
    assert.same({ batch_size = 8, lr = 1, mode = "fast", quiet = false }, ddp.options("", declared, {}))
    assert.same(
      { batch_size = 2, lr = 3e-4, shift = -1, data = "a=b", mode = "exact", quiet = true },
      ddp.options(
        "",
        declared,
        { "--batch-size=2", "--lr", "3e-4", "--quiet", "--shift", "-1", "--data=a=b", "--mode=exact" }
      )
    )
  end)

  it("prints its help once, and ends the job well", function()
    local output = process.assert_succeeded(process.run_code(SCRIPT, { ranks = 2, arguments = { "--help" } }))
    assert.matches(
      "^usage: [^\n]*job.lua %[OPTION...%]\n\nDoes a job.\n\n  %-%-steps N +how many %(default: 3%)\n",
      output
    )
    assert.matches("show this text\n$", output)
    assert.equal(1, select(2, output:gsub("usage", "")))
  end)

  it("says what is wrong, and ends the job", function()
    for text, words in pairs({
      ['--steps needs a whole number of at least 1, not "2.5"'] = { "--steps", "2.5" },
      ["--steps needs a whole number of at least 1 ("] = { "--steps", "--quiet" },
      ['--mode needs one of fast, exact, not "slow"'] = { "--mode=slow" },
      ["--quiet takes no value"] = { "--quiet=1" },
    }) do
      process.assert_failed(process.run_code(SCRIPT, { arguments = words }), text)
    end
    local result = process.run_code(SCRIPT, { ranks = 2, arguments = { "--step" } })
    process.assert_failed(result, 'no option "--step"; the options are --steps, --mode, --quiet')
    assert.same({ 2, "" }, { result.code, result.stdout })
  end)
end)
