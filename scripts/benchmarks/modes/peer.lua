--- Each workload beside its twin in PyTorch DDP: eager, and also compiled where the layers are written by hand.
local count_operations = require("arithmetic")
local runs = require("runs")
local turns = require("turns")
local workloads = require("workloads")

local SECOND_PORT = 29501

---@return number # the float32 operations a second of one core
local function measure_peak()
  local build = runs.quote(runs.build)
  runs.output_of(("cmake --build %s --target multiply-add-peak"):format(build))
  return assert(tonumber(runs.output_of(build .. "/multiply-add-peak")))
end

--- Prints the workload's row, and returns the one for its first step.
---@param name string
---@param peak number
---@param options ddp.BenchOptions
---@return string
local function compare(name, peak, options)
  local commands = { runs.step_of(name, options), runs.pytorch_step_of(name, options, "--channels-last") }
  if workloads.by_name[name].is_hand_written then
    commands[3] = runs.pytorch_step_of(name, options, "--compile", SECOND_PORT)
  end
  local ours, eager, compiled = turns.take(name, options.rounds, unpack(commands))
  local theirs = compiled and compiled.milliseconds < eager.milliseconds and compiled or eager
  local rate = count_operations(workloads.by_name[name]) / ours.milliseconds * 1e3
  local share = ("%.0f%%"):format(rate / peak * 100)
  local times = ("%10.3f  %10.3f"):format(ours.milliseconds, eager.milliseconds)
  times = ("%s  %11s"):format(times, compiled and ("%.3f"):format(compiled.milliseconds) or "")
  local ratios = ("%7.2fx  %6.2fx"):format(turns.ratios(theirs, ours))
  print(("%-8s  %s  %s  %7s  %10.0f  %10.0f"):format(name, times, ratios, share, ours.megabytes, theirs.megabytes))
  io.flush()
  local compiling = compiled and ("  %11.1f  %s"):format(compiled.first_step, compiled.cache) or ""
  return ("%-8s  %10.1f  %10.1f%s"):format(name, ours.first_step, eager.first_step, compiling)
end

---@param options ddp.BenchOptions
local function run(options)
  local heading = "%d x %s, 1 thread a rank, float32, PyTorch %s; median step of the best of %d turns; peak resident MB"
  print(heading:format(options.ranks, options.device, runs.torch_version(), options.rounds))
  local peak = measure_peak()
  print(("a core's multiply-add peak is %.0f GFLOP/s; speed-ups are over the faster PyTorch\n"):format(peak / 1e9))

  print("workload  ddp-lua ms    eager ms  compiled ms  speed-up  typical  of peak  ddp-lua MB  PyTorch MB")
  local first_steps = {}
  for position, name in ipairs(options.names) do
    first_steps[position] = compare(name, peak, options)
  end
  print("\nthe first step\nworkload  ddp-lua ms    eager ms  compiled ms  torch.compile's cache")
  print(table.concat(first_steps, "\n"))
end

---@type ddp.BenchMode
return { run = run }
