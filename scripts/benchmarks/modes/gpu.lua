--- Each workload on GPUs beside its twin in PyTorch DDP, with both sides in the same precision.
local runs = require("runs")
local turns = require("turns")
local workloads = require("workloads")

local FIRST_PORT = 29500

--- Each has our variation, and PyTorch's flags. Without tensor cores, cuDNN may be faster on channels-first images.
local PRECISIONS = {
  { name = "float32", flags = "--channels-last", other_flags_for_images = "" },
  { name = "TF32", variation = "tf32=on", flags = "--channels-last --tf32" },
  { name = "bfloat16", variation = "autocast=bfloat16", flags = "--channels-last --bf16" },
}

---@param name string
---@param options ddp.BenchOptions
local function compare(name, options)
  local commands, rows = {}, {}
  local function add(command)
    table.insert(commands, command)
    return #commands
  end
  local function add_pytorch(flags)
    return add(runs.pytorch_step_of(name, options, flags, FIRST_PORT + #commands))
  end
  local has_images = workloads.by_name[name].input():dim() == 4
  for position, precision in ipairs(PRECISIONS) do
    local row = { ours = add(runs.step_of(name, options, precision.variation)), theirs = add_pytorch(precision.flags) }
    local other_flags = has_images and precision.other_flags_for_images
    row.other = other_flags and add_pytorch(other_flags) or row.theirs
    rows[position] = row
  end
  local jobs = { turns.take_together(name, options.rounds, unpack(commands)) }
  for position, row in ipairs(rows) do
    local ours, theirs, other = jobs[row.ours], jobs[row.theirs], jobs[row.other]
    theirs = other.milliseconds < theirs.milliseconds and other or theirs
    local times = ("%10.3f  %10.3f"):format(ours.milliseconds, theirs.milliseconds)
    print(("%-8s  %-9s  %s  %7.2fx  %6.2fx"):format(name, PRECISIONS[position].name, times, turns.ratios(theirs, ours)))
  end
  io.flush()
end

---@param options ddp.BenchOptions
local function run(options)
  local heading = "%d x cuda, PyTorch %s in eager mode; median step of the best of %d turns\n"
  print(heading:format(options.ranks, runs.torch_version(), options.rounds))
  print("workload  precision  ddp-lua ms  PyTorch ms  speed-up  typical")
  for _, name in ipairs(options.names) do
    compare(name, options)
  end
end

---@type ddp.BenchMode
return { run = run }
