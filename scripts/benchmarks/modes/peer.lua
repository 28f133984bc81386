--- Each workload beside its twin in PyTorch DDP.
local count_operations = require("arithmetic")
local runs = require("runs")
local turns = require("turns")
local workloads = require("workloads")

---@return number # the float32 operations a second of one core
local function measure_peak()
  local build = runs.quote(runs.executable:match("^(.*)/") or ".")
  runs.output_of(("cmake --build %s --target multiply-add-peak"):format(build))
  return assert(tonumber(runs.output_of(build .. "/multiply-add-peak")))
end

---@param options ddp.BenchOptions
return function(options)
  local heading = "%d x %s, 1 thread a rank, float32, PyTorch %s; median step of the best of %d turns; peak resident MB"
  print(heading:format(options.ranks, options.device, runs.torch_version(), options.rounds))
  local peak = measure_peak()
  print(("a core's multiply-add peak is %.0f GFLOP/s\n"):format(peak / 1e9))

  print("workload  ddp-lua ms  PyTorch ms  speed-up  typical  of peak  ddp-lua MB  PyTorch MB")
  for _, name in ipairs(options.names) do
    local pytorch = runs.pytorch_step_of(name, options, "--channels-last")
    local ours, theirs = turns.take(name, options.rounds, runs.step_of(name, options), pytorch)
    local rate = count_operations(workloads.by_name[name]) / ours.milliseconds * 1e3
    local share = ("%.0f%%"):format(rate / peak * 100)
    local times = ("%10.3f  %10.3f"):format(ours.milliseconds, theirs.milliseconds)
    local ratios = ("%7.2fx  %6.2fx"):format(turns.ratios(theirs, ours))
    print(("%-8s  %s  %s  %7s  %10.0f  %10.0f"):format(name, times, ratios, share, ours.megabytes, theirs.megabytes))
    io.flush()
  end
end
