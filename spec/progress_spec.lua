local process = require("spec.support.process")
local support = require("spec.support")

describe("ddp.progress", function()
  it("writes a few plain lines from rank 0, with the rate, time left and metrics", function()
    local code = [[
      local ddp = require("ddp")
      local now = 0
      function ddp.time() return now end
      local progress = ddp.progress(40, "epoch 1")
      for step = 1, 40 do
        now = now + 0.125
        progress:step({ loss = ddp.tensor(1 / step), rank = ddp.dist.rank() })
      end
      progress:finish()
      local endless = ddp.progress()
      now = now + 0.5
      endless:step()
      endless:finish({ lr = 1e-4 })
    ]]
    local expected = [[
epoch 1   8/40  20%  8.0 it/s  eta 0:04  loss 0.1250  rank 0
epoch 1  32/40  80%  8.0 it/s  eta 0:01  loss 0.0313  rank 0
epoch 1  40/40 100%  8.0 it/s  took 0:05  loss 0.0250  rank 0
1  2.0 it/s  took 0:01  lr 1.00e-04
]]
    assert.equal(expected, process.assert_succeeded(process.run_code(code, { ranks = 2 })))
  end)

  it("shows the latest value of each metric, also one made in a scope, and refuses a wrong one at once", function()
    local code = [[
      local ddp = require("ddp")
      function ddp.time() return 0 end
      local progress = ddp.progress()
      ddp.scope(function() progress:step({ loss = ddp.tensor(0.5), accuracy = 1 }) end)
      progress:step({ accuracy = 2 })
      print(select(2, pcall(progress.step, progress, { loss = ddp.zeros(3) })))
      progress:finish()
    ]]
    local output = process.assert_succeeded(process.run_code(code))
    assert.matches("job.lua:6: progress: the shape of the metric loss must be that of one element, not {3}", output)
    assert.matches("accuracy 2  loss 0.5000\n$", output)
  end)

  it("redraws one line that fits when mpirun itself writes to a terminal, and not when that is piped", function()
    local job = "local p = require('ddp').progress(2, ('x'):rep(50)) p:step() p:print('note') p:step()"
    process.with_folder({ ["job.lua"] = job }, function(folder)
      local function on_terminal(suffix)
        local line = ("stty cols 40; %s --device cpu -n 2 %s/job.lua%s"):format(support.executable, folder, suffix)
        local options = { env = { TERM = "xterm", LSAN_OPTIONS = "detect_leaks=0" } }
        return process.assert_succeeded(process.run_command({ "script", "-qec", line, "/dev/null" }, options))
      end
      assert.matches("\r" .. ("x"):rep(39) .. "\27[K\r\27[Knote\r\n", on_terminal(""), 1, true)
      assert.not_matches("\27", on_terminal(" | cat"))
    end)
  end)
end)
