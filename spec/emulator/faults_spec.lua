-- The emulator is worth only what it catches. Each program in faults/ runs as it should be, then with a planted fault.
local path = require("pl.path")
local process = require("spec.support.process")
local support = require("spec.support")

local PROGRAM = path.join(path.dirname(support.executable), "emulator-faults")
local DEFAULTS = { DDP_EMULATOR_GPUS = false, DDP_EMULATOR_MEMORY_MB = 3, CUDA_LAUNCH_BLOCKING = false }

local function run(name, planted, env)
  env = require("pl.tablex").union(DEFAULTS, env or {})
  return process.run_command({ PROGRAM, name, planted and "planted" or nil }, { env = env })
end

local function output(name, planted, env)
  return (process.assert_succeeded(run(name, planted, env)):gsub("\n$", ""))
end

describe("the emulator", function()
  for _, order in ipairs({ "forward", "reverse" }) do
    local env = { DDP_EMULATOR_ORDER = order }

    -- The name, the right result, and the fault's message.
    for _, case in ipairs({
      { "missing barrier", "2080", "with no barrier between them" },
      { "missing warp barrier", "3", "with no barrier between them" },
      { "skipped barrier", "1", "divergent barrier: a part of warp 0" },
      { "different barriers", "1", "divergent barrier: it waits on line" },
      { "divergent shuffle", "136", "divergent shuffle" },
      { "overrun", "64", "reads memory outside every allocated block" },
      { "shared overrun", "1", "writes more dynamic shared memory than the launch asked for" },
      { "misaligned vector", "5", "must be a multiple of 16" },
      { "host pointer", "2", "host memory" },
      { "other GPU", "2", "another GPU's memory" },
      { "freed memory", "2", "outside every allocated block" },
      { "host access", "1", "the host touched device memory" },
    }) do
      it(("stops at: %s, in %s order"):format(case[1], order), function()
        assert.equal(case[2], output(case[1], false, env))
        process.assert_failed(run(case[1], true, env), case[3])
      end)
    end

    -- The name, the right result, and the wrong one or the status of the refusal.
    for _, case in ipairs({
      { "unwritten shared memory", "193", "nan" },
      { "fresh memory", "0", "nan" },
      { "no wait for the result", "2", "3" },
      { "pinned memory reused", "5", "6" },
      { "default stream", "2", "1" },
      { "empty grid", "2", "status 9" },
      { "tall grid", "65536", "status 9" },
      { "large block", "1025", "status 9" },
      { "large shared memory", "2", "status 1" },
      { "large parameters", "launched", "status 1" },
      { "long copy", "1 2", "status 1" },
      { "full GPU", "3145728", "status 2" },
    }) do
      it(("shows: %s, in %s order"):format(case[1], order), function()
        assert.same({ case[2], case[3] }, { output(case[1], false, env), output(case[1], true, env) })
      end)
    end

    it("exchanges values within a warp, in " .. order .. " order", function()
      -- Thread 46 is lane 14, and thread i holds i + 1.
      assert.equal("43 44 47 7 4", output("warp exchanges", false, env))
    end)
  end

  it("runs threads in either order", function()
    assert.equal("63", output("last writer", false, { DDP_EMULATOR_ORDER = "forward" }))
    assert.equal("0", output("last writer", false, { DDP_EMULATOR_ORDER = "reverse" }))
  end)

  it("runs a stream before the one that it forgot to wait for", function()
    local env = { DDP_EMULATOR_ORDER = "forward" }
    assert.equal("2", output("no wait for the producer", false, env))
    assert.equal("1", output("no wait for the producer", true, env))
  end)

  it("has as many GPUs as it is told to, or no driver", function()
    for gpus, expected in pairs({ ["2"] = "2", ["0"] = "status 100", ["no-driver"] = "status 35" }) do
      assert.equal(expected, output("count", false, { DDP_EMULATOR_GPUS = gpus }))
    end
  end)
end)
