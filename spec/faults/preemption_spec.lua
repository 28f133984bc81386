local cases = require("spec.faults.cases")
local process = require("spec.support.process")
local support = require("spec.support")

local MPIRUN_WITHOUT_SIGTERM = { "env", "--block-signal=TERM", unpack(cases.MPIRUN) }

-- Rank 1 does `code` in the first step. Saving takes longer than the two seconds that mpirun would leave.
local function training(code)
  return ([[
    for step = 1, math.huge do
      if ddp.checkpoint.requested() then break end
      if step == 1 and rank == 1 then %s end
      sleep(0.01)
    end
    for _ = 1, 25 do sleep(0.1) end
    dist.barrier()
    print("saved")]]):format(code)
end

local function saves(name, code, launcher)
  return {
    name = "lets the script save when it reaches " .. name,
    only = 2,
    launcher = launcher,
    code = training(code),
    check = function(result)
      assert.equal(2, select(2, process.assert_succeeded(result):gsub("saved", "")))
      assert.equal("", result.stderr)
    end,
  }
end

local function ends(name, send)
  return {
    name = "ends the job the second time that it reaches " .. name,
    only = 2,
    code = training(("%s('TERM') sleep(0.3) sleep(0.3) fault() %s('TERM')"):format(send, send)),
    check = function(result)
      assert.equal(143, result.code)
      assert.is_nil(result.stdout:find("saved"))
    end,
  }
end

-- Runs a shell script that has ddp-lua as $0 and the code as $1.
local function in_shell(script, code)
  local options = { env = { LSAN_OPTIONS = "detect_leaks=0" }, timeout = 30 }
  return process.run_command({ "sh", "-c", script, support.executable, code }, options)
end

describe("SIGTERM", function()
  cases.define({ it, teardown }, 7, {
    saves("one rank", "signal_self('TERM')"),
    saves("the launcher", "signal_launcher('TERM')"),
    saves("every process", "signal_self('TERM') signal_mpirun('TERM') sleep(0.3) sleep(0.3) signal_launcher('TERM')"),
    saves("a rank under plain mpirun", "signal_self('TERM')", cases.MPIRUN),
    saves("an mpirun that blocks it", "signal_mpirun('TERM')", MPIRUN_WITHOUT_SIGTERM),
    ends("a rank", "signal_self"),
    ends("the launcher", "signal_launcher"),
  })

  it("ends one process that has not asked, and otherwise only the second time", function()
    local function run(code)
      local result = process.run_code("require('spec.faults.on_ranks') " .. code)
      return { result.code, (result.stdout:gsub("process %d+\n", "")) }
    end
    assert.same({ 143, "" }, run("signal_self('TERM') print('alive')"))
    local twice = [[
      print(ddp.checkpoint.requested())
      signal_self("TERM")
      signal_self("TERM") -- As from `timeout`, which signals the process and then its group.
      print(ddp.checkpoint.requested())
      ddp.checkpoint.clear_request()
      sleep(0.2)
      signal_self("TERM")
      print("alive")]]
    assert.same({ 143, "false\ntrue\n" }, run(twice))
  end)
end)

describe("SIGUSR1 while a job starts", function()
  it("is noted", function()
    -- Until its mask shows SIGUSR1 as caught, the process is still the shell's copy, or being loaded.
    local script = [[
      "$0" -n 2 -e "$1" &
      until grep -q '^SigCgt:.*[2367abef]..$' /proc/$!/status; do :; done
      kill -USR1 $! && wait $!]]
    local result = in_shell(script, "print(require('ddp').checkpoint.requested())")
    assert.equal("true\ntrue\n", process.assert_succeeded(result))
  end)
end)

describe("SIGHUP under nohup", function()
  it("leaves the job running, whichever of its processes it reaches", function()
    local code = [[
      require("spec.faults.on_ranks")
      signal_launcher("HUP") signal_mpirun("HUP") signal_self("HUP")
      sleep(1.5)
      dist.barrier()
      print("alive")]]
    local result = in_shell('exec nohup "$0" -n 2 -e "$1"', code)
    assert.equal(2, select(2, process.assert_succeeded(result):gsub("alive", "")))
  end)
end)
