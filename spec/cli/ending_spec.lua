local process = require("spec.support.process")

describe("an uncaught error", function()
  it("prints the message and the user's frames, and none of the library's", function()
    local result = process.run_code([[
      local ddp = require("ddp")
      local function combine()
        local _ = ddp.ones(2) + ddp.ones(3)
      end
      print("before")
      combine()
    ]])
    process.assert_failed(result)
    local lines = result.stderr:gsub("[^%s]*/job%.lua", "job.lua")
    assert.matches("^ddp%-lua: job%.lua:3: ", lines)
    local traceback = "stack traceback:\n  job.lua:3: in function 'combine'\n  job.lua:6: in main chunk\n"
    assert.equal(traceback, lines:match("stack traceback:.*"))
    assert.equal("before\n", result.stdout)
    assert.equal(1, result.code)
  end)

  it("keeps the frames below the blocks and modules that it passed through", function()
    local result = process.run_code([[
      local ddp = require("ddp")
      local function fail() error("deep") end
      local Layer = ddp.nn.Module:extend("Layer")
      function Layer:forward() fail() end
      local model = ddp.nn.Sequential(ddp.nn.Sequential(Layer()))
      ddp.no_grad(function() model(ddp.ones(1)) end)
    ]])
    process.assert_failed(result, "job.lua:2: deep", "job.lua:2: in", "job.lua:4: in", "job.lua:6: in main chunk")
  end)

  it("may be any value", function()
    process.assert_failed(process.run_code("error({ message = 'inner' })"), "a table: inner", "job.lua:1:")
    local printable = "error(setmetatable({}, { __tostring = function() return 'worded' end }))"
    process.assert_failed(process.run_code(printable), "worded")
  end)

  it("stays short after endless recursion", function()
    local result = process.run_code("local function f() return 1 + f() end f()")
    process.assert_failed(result, "stack overflow")
    assert.is_true(select(2, result.stderr:gsub("\n", "")) < 40)
  end)

  it("names a missing script, and the line of a syntax error", function()
    process.assert_failed(process.run_script("no/such/script.lua"), "cannot open no/such/script.lua")
    process.assert_failed(process.run_code("\nlocal = 1"), "job.lua:2:")
  end)
end)

describe("os.exit", function()
  it("gives one process its exit code, and never wraps a failure around to 0", function()
    for argument, code in pairs({ [""] = 0, ["true"] = 0, ["false"] = 1, ["7"] = 7, ["256"] = 1 }) do
      local result = process.run_code(("io.write('last words') os.exit(%s) error('not reached')"):format(argument))
      assert.same({ code, "last words", "" }, { result.code, result.stdout, result.stderr })
    end
  end)

  it("with 0 leaves the job in order", function()
    local code = "if require('ddp').dist.rank() == 0 then os.exit(0) end require('system').sleep(0.2) print('done')"
    local result = process.run_code(code, { ranks = 2 })
    assert.same({ 0, "done\n", "" }, { result.code, result.stdout, result.stderr })
  end)
end)
