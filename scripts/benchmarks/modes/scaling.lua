--- How our step grows with ranks, threads, the batch and the number of tensors.
local runs = require("runs")

---@param options ddp.BenchOptions
return function(options)
  local alone = { ranks = 1, device = options.device, seconds = options.seconds }
  local threaded = { ranks = 1, threads = options.ranks, device = options.device, seconds = options.seconds }
  print(
    ("%s; median step of the best of %d runs, beside that of 1 rank with 1 thread\n"):format(
      options.device,
      options.rounds
    )
  )
  print(("workload  1 rank, ms  each of %d ranks  %d threads  10 x batch"):format(options.ranks, options.ranks))
  for _, name in ipairs(options.names) do
    local base, ranks, threads, batch = runs.in_turns(
      name,
      options.rounds,
      runs.step_of(name, alone),
      runs.step_of(name, options),
      runs.step_of(name, threaded),
      runs.step_of(name, alone, "batch=10")
    )
    local time = base.milliseconds
    local row = "%-8s  %10.3f  %6.0f%% of rate  %3.2fx rate  %4.1fx time"
    print(
      row:format(name, time, time / ranks.milliseconds * 100, time / threads.milliseconds, batch.milliseconds / time)
    )
  end

  local counts, commands = { 10, 100, 1000 }, {}
  for position, count in ipairs(counts) do
    commands[position] = runs.step_of("mlp", options, "layers=" .. count)
  end
  print(("\nsmall layers on %d ranks, with AdamW"):format(options.ranks))
  local times = { runs.in_turns("mlp", options.rounds, unpack(commands)) }
  for position, count in ipairs(counts) do
    local time, before = times[position].milliseconds, times[position - 1]
    print(
      ("%8d  %10.3f ms%s"):format(count, time, before and ("  %4.1fx time"):format(time / before.milliseconds) or "")
    )
  end
end
