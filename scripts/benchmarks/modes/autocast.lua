--- Our step under bfloat16 autocast, beside float32.
local runs = require("runs")
local turns = require("turns")

---@param options ddp.BenchOptions
local function run(options)
  local heading = "%d x %s, 1 thread a rank; median step of the best of %d turns; peak resident MB\n"
  print(heading:format(options.ranks, options.device, options.rounds))
  print("workload  float32 ms  bfloat16 ms  speed-up  typical  float32 MB  bfloat16 MB")
  for _, name in ipairs(options.names) do
    local wide, narrow =
      turns.take(name, options.rounds, runs.step_of(name, options), runs.step_of(name, options, "autocast=bfloat16"))
    local ratios = ("%7.2fx  %6.2fx"):format(turns.ratios(wide, narrow))
    local row = "%-8s  %10.3f  %11.3f  %s  %10.0f  %11.0f"
    print(row:format(name, wide.milliseconds, narrow.milliseconds, ratios, wide.megabytes, narrow.megabytes))
  end
end

---@type ddp.BenchMode
return {
  run = run,
  help = "bfloat16 autocast beside float32 (default: cnn, resnet18, gpt and llama)",
  defaults = { names = { "cnn", "resnet18", "gpt", "llama" } },
}
