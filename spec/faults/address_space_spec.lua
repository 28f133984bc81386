-- oneDNN maps memory for the code that it compiles, outside the engine's allocator.
local process = require("spec.support.process")
local support = require("spec.support")

local JOB = [[
  local ddp = require("ddp")
  local weight = ddp.randn(16, 8, 3, 3):requires_grad_()
  local function convolve(step)
    local x = ddp.randn(1, 8, 8 + step % 37, 8 + step % 53):requires_grad_()
    ddp.nn.functional.conv2d(x, weight, { padding = 1 }):sum():backward()
  end
  for step = 1, 250 do
    convolve(step)
  end
  print("all sizes ran")

  local ballast = {}
  local function grow()
    ballast[#ballast + 1] = ddp.empty(2 ^ 20)
  end
  repeat
  until not pcall(grow)
  table.remove(ballast)
  collectgarbage()
  local ran, message = pcall(convolve, 251)
  ballast = nil
  print(ran and "no error" or message)
  convolve(252)
  print("recovered")
]]

it("convolutions of changing sizes under ulimit -v run, or raise the out-of-memory error", function()
  local output = process.with_folder({ ["job.lua"] = JOB }, function(folder)
    local script = 'ulimit -v 330000 && exec "$0" --device cpu --threads 1 "$1"'
    return process.assert_succeeded(
      process.run_command({ "bash", "-c", script, support.executable, folder .. "/job.lua" })
    )
  end)
  local outcome = assert(output:match("^all sizes ran\n(.*)\nrecovered\n$"), output)
  -- A build without oneDNN needs no more memory.
  assert(outcome == "no error" or outcome:find("job.lua:5: %w+: out of memory"), outcome)
end)
