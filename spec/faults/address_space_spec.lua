-- oneDNN and OpenBLAS map memory of their own, outside the engine's allocator.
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

local function run_limited(job)
  return process.with_folder({ ["job.lua"] = job }, function(folder)
    local script = 'ulimit -v 330000 && exec "$0" --device cpu --threads 1 "$1"'
    return process.assert_succeeded(
      process.run_command({ "bash", "-c", script, support.executable, folder .. "/job.lua" })
    )
  end)
end

it("convolutions of changing sizes under ulimit -v run, or raise the out-of-memory error", function()
  local output = run_limited(JOB)
  local outcome = assert(output:match("^all sizes ran\n(.*)\nrecovered\n$"), output)
  -- A build without oneDNN needs no more memory.
  assert(outcome == "no error" or outcome:find("job.lua:5: %w+: out of memory"), outcome)
end)

it("a factorisation under ulimit -v raises the out-of-memory error, or runs however little is left", function()
  local output = run_limited([[
    local ddp = require("ddp")
    local function fill(spare)
      local ballast = {}
      repeat
      until not pcall(function() ballast[#ballast + 1] = ddp.empty(2 ^ 20) end)
      for _ = 1, spare do
        table.remove(ballast)
      end
      ddp.empty_cache()
      return ballast
    end
    local ballast = fill(25)
    print(select(2, pcall(ddp.linalg.inv, ddp.eye(100))), #ballast)
    ballast = nil
    ddp.empty_cache()
    ddp.linalg.cholesky(ddp.eye(1))
    ballast = fill(4)
    local inverse, values = ddp.linalg.inv(ddp.eye(100) / 2), ddp.linalg.svdvals(ddp.eye(100) + 1)
    print(inverse:sum():item(), values:max():round():item(), #ballast)
  ]])
  assert.matches("inv: out of memory: LAPACK needs .*\n200\t101\t", output)
end)
