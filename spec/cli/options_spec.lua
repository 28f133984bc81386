local process = require("spec.support.process")
local support = require("spec.support")

local function output_of(words, options)
  return process.assert_succeeded(process.run(words, options))
end

describe("the command line", function()
  it("prints the version", function()
    assert.matches("^ddp%-lua %d+%.%d+%.%d+\n$", output_of({ "--version" }))
  end)

  it("lists every option in its help", function()
    local help = output_of({ "--help" })
    for _, option in ipairs({ "-n RANKS", "-e CODE", "--threads N", "--device", "--timeout SECONDS", "--version" }) do
      assert.matches(option, help, 1, true)
    end
  end)

  for _, case in ipairs({
    { { "--frobnicate" }, "unknown option --frobnicate" },
    { { "-n" }, "-n needs a value" },
    { { "-n", "0" }, '-n takes a whole number from 1 to 1024, not "0"' },
    { { "-n", "train.lua" }, 'not "train.lua"' },
    { { "--threads", "1.5" }, '--threads takes a whole number from 1 to 1024, not "1.5"' },
    { { "--timeout", "nan" }, "--timeout takes a positive number of seconds" },
    { { "--timeout", "-1" }, "--timeout takes a positive number of seconds" },
    { { "--device", "gpu" }, '--device takes cpu or cuda, not "gpu"' },
    { { "-n", "2" }, "only rank 0 could read a script from standard input" },
  }) do
    it("refuses " .. table.concat(case[1], " "), function()
      local result = process.run(case[1])
      process.assert_failed(result, case[2])
      assert.equal(2, result.code)
    end)
  end

  it("runs each -e in order, and then the script", function()
    local result =
      process.run_code("print(text .. 'c')", { flags = { "-e", "text = 'a'", "-e", "text = text .. 'b'" } })
    assert.equal("abc\n", process.assert_succeeded(result))
  end)

  it("runs standard input when there is no script, or the script is -", function()
    assert.equal("3\n", output_of({}, { stdin = "print(1 + 2)" }))
    assert.equal("x\n", output_of({ "-", "x" }, { stdin = "print(...)" }))
  end)

  it("leaves standard input to the code of -e", function()
    assert.equal("data\n", output_of({ "-e", "print(io.read())" }, { stdin = "data" }))
  end)

  it("gives a script the same arg as luajit does", function()
    local script = "#!/usr/bin/env ddp-lua\nprint(arg[-2], arg[-1], arg[0], #arg, arg[1], arg[2], arg[3], ...)"
    process.with_folder({ ["show.lua"] = script }, function(folder)
      local words = { "-e", "x = 1", folder .. "/show.lua", "--help", "two words", "" }
      local expected = process.assert_succeeded(process.run_command({ "luajit", unpack(words) }))
      assert.equal(expected, output_of(words))
    end)
  end)

  it("finds modules beside the script", function()
    local files = {
      ["main.lua"] = "print(require('helper'), require('layers'), require('layers.extra'))",
      ["helper.lua"] = "return 1",
      ["layers/init.lua"] = "return 2",
      ["layers/extra.lua"] = "return 3",
    }
    process.with_folder(files, function(folder)
      assert.equal("1\t2\t3\n", output_of({ folder .. "/main.lua" }))
    end)
  end)

  it("carries its library with it", function()
    process.with_folder({}, function(folder)
      local code = "print(require('ddp').ones(3):sum():item())"
      local result = process.run_command({ "env", "-i", "-C", folder, support.executable, "-e", code })
      assert.equal("3\n", process.assert_succeeded(result))
    end)
  end)

  it("takes the thread count from --threads before OMP_NUM_THREADS", function()
    local code, env = "print(require('ddp').get_num_threads())", { OMP_NUM_THREADS = "5" }
    assert.equal("5\n", output_of({ "-e", code }, { env = env }))
    assert.equal("3\n", output_of({ "--threads", "3", "-e", code }, { env = env }))
  end)
end)
