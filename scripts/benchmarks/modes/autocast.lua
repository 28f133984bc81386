--- Our step under bfloat16 autocast, beside float32.
local runs = require("runs")

---@param options ddp.BenchOptions
return function(options)
  local heading = "%d x %s, 1 thread a rank; median step of the best of %d runs; peak resident MB\n"
  print(heading:format(options.ranks, options.device, options.rounds))
  print("workload  float32 ms  bfloat16 ms  speed-up  float32 MB  bfloat16 MB")
  for _, name in ipairs(options.names) do
    local wide, narrow =
      runs.in_turns(name, options.rounds, runs.step_of(name, options), runs.step_of(name, options, "autocast=bfloat16"))
    local ratio = wide.milliseconds / narrow.milliseconds
    local row = "%-8s  %10.3f  %11.3f  %7.2fx  %10.0f  %11.0f"
    print(row:format(name, wide.milliseconds, narrow.milliseconds, ratio, wide.megabytes, narrow.megabytes))
  end
end
