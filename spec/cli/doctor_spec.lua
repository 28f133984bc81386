local advice = require("ddp.tools.doctor.advice")
local ffi = require("ffi")
local hosts = require("spec.support.hosts")
local process = require("spec.support.process")
local support = require("spec.support")
local tablex = require("pl.tablex")

local C = require("ddp.internal.native").C

local ENV = { OMP_NUM_THREADS = false, LSAN_OPTIONS = "detect_leaks=0" }

describe("the binding warning", function()
  local function judge(own, ranks, usable, more)
    local cores = { own = own, ranks_on_host = ranks, usable = usable, is_bound_by_mpirun = true }
    local text = C.ddp_cores_advice(ffi.new("ddp_cores", tablex.update(cores, more or {})))
    return text ~= nil and ffi.string(text) or nil
  end

  it("speaks when mpirun leaves half of the cores or more idle", function()
    assert.matches("to 1 core, which leaves 62 of this host's 64 cores idle.*PE=32", judge(1, 2, 64))
    assert.matches("to 16 cores, which leaves 16 of", judge(16, 1, 32))
  end)

  it("is silent when the cores are used, or the user chose", function()
    assert.is_nil(judge(1, 2, 2))
    assert.is_nil(judge(1, 5, 8))
    assert.is_nil(judge(16, 4, 32))
    assert.is_nil(judge(1, 2, 64, { chosen_threads = 1 }))
    assert.is_nil(judge(1, 2, 64, { is_bound_by_mpirun = false }))
  end)

  it("comes once from a real job, unless it has --threads or no binding", function()
    local cores = ffi.new("ddp_cores")
    C.ddp_cores_describe(cores)
    local function warnings(binding, ...)
      local words = { "mpirun", "--allow-run-as-root", "-np", cores.usable >= 4 and 2 or 1, "--bind-to", binding }
      tablex.insertvalues(words, { support.executable, "-e", "", ... })
      local result = process.run_command(words, { env = ENV })
      process.assert_succeeded(result)
      return select(2, result.stderr:gsub("cores idle", ""))
    end
    local expected = { cores.usable > 1 and 1 or 0, 0, 0 }
    assert.same(expected, { warnings("core"), warnings("core", "--threads", "1"), warnings("none") })
  end)
end)

describe("the doctor's advice", function()
  local HEALTHY = {
    host = "a",
    versions = { MPI = "4.1", oneDNN = "3.1" },
    architecture = "x64",
    vectors = "avx2",
    threads = 4,
    own_cores = 4,
    usable_cores = 8,
    ranks_on_host = 2,
    memory_bytes = 2 ^ 34,
    device = "cpu",
    gpus = {},
    why_no_gpu = "this machine has no NVIDIA driver",
  }

  local function advice_for(both, second, timing, job)
    local first = tablex.union(HEALTHY, both or {})
    timing =
      tablex.union({ device = "cpu", latency = 5e-6, bytes = 1e7, seconds = 5e-3, is_right = true }, timing or {})
    local ranks = { first, tablex.union(first, second or {}) }
    return advice.of(tablex.union({ ranks = ranks, timings = { timing }, transport = "shared memory" }, job or {}))
  end

  it("is empty for a healthy job", function()
    assert.same({}, advice_for())
  end)

  for expected, changes in pairs({
    ["a: bound badly"] = { { binding_advice = "bound badly" } },
    ["2 ranks take turns on 1 core"] = { { usable_cores = 1 } },
    ["16 threads take turns on 8 core"] = { { threads = 8, own_cores = 8 } },
    ["has 4 threads, but is bound to 1 core"] = { {}, { own_cores = 1 } },
    ["only 2 of 8 cores"] = { { threads = 1 } },
    ["without oneDNN"] = { { versions = {} } },
    ["no AVX2"] = { { vectors = "sse4_2" } },
    ["only 512.0 MiB"] = { { memory_bytes = 2 ^ 30 } },
    ["no GPU is used, because of this"] = { { why_no_gpu = "of this" } },
    ["only 2 GPU(s) can be used, because of that"] = {
      { device = "cuda:0", gpus = { "cuda:0", "cuda:1" }, why_no_gpu = false, why_no_more_gpus = "of that" },
    },
    ["2 ranks share 1 GPU"] = { { device = "cuda:0", gpus = { "cuda:0" }, why_no_gpu = false } },
    ["MPI: 4.1 on rank 0, 5.0 on rank 1"] = { {}, { versions = { MPI = "5.0", oneDNN = "3.1" } } },
    ["is slow; look for other busy"] = { {}, {}, { latency = 4e-3 } },
    ["is slow; name the fastest network"] = { { usable_cores = 4 }, { host = "b" }, { seconds = 0.1 } },
    ["wrong sum"] = { {}, {}, { is_right = false } },
    ["not shared memory"] = { {}, {}, {}, { transport = "MPI messages" } },
  }) do
    it("has " .. expected, function()
      local found = advice_for(unpack(changes))
      assert.equal(1, #found, table.concat(found, "\n"))
      assert.matches(expected, found[1], 1, true)
    end)
  end
end)

describe("ddp-lua --doctor", function()
  it("alone, describes this host and starts two ranks to time", function()
    local output = process.assert_succeeded(process.run({ "--doctor" }, { env = ENV }))
    assert.matches(jit.version, output, 1, true)
    assert.matches("Open MPI v%d", output)
    assert.matches("two ranks started for it\n  transport +shared memory\n  all%-reduce +cpu: latency %d", output)
    local has_avx2 = require("pl.utils").readfile("/proc/cpuinfo"):find(" avx2") ~= nil
    assert.equal(has_avx2, output:find(" avx2") ~= nil)
  end)

  it("says that mpirun is missing", function()
    local words = { "PATH=/nonexistent", require("pl.path").abspath(support.executable), "--doctor" }
    local output = process.assert_succeeded(process.run_command(words, { env = ENV }))
    assert.matches("could not be started: .*openmpi%-bin", output)
  end)

  it("prints one report of all ranks", function()
    local output = process.assert_succeeded(process.run({ "--threads", "3", "--doctor" }, { ranks = 2 }))
    assert.matches("\n  0 +%S+ +cpu +3 [^\n]*\n  1 +%S+ +cpu +3 ", output)
    assert.equal(1, select(2, output:gsub("Advice", "")))
  end)

  it("describes each of several hosts", function()
    local obstacle = hosts.obstacle()
    if obstacle then
      return pending(obstacle)
    end
    local output = hosts.run("1,1", function() end, { flags = { "--doctor" } })
    assert.matches("Host host1.*Host host2.*transport +MPI messages", output)
  end)
end)
