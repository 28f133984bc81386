--- How our step grows with ranks, threads, the batch and the number of tensors.
local runs = require("runs")
local turns = require("turns")

---@param slow ddp.Measurement
---@param fast ddp.Measurement
---@return string
local function compared(slow, fast)
  return ("%5.2f (%5.2f)"):format(turns.ratios(slow, fast))
end

---@param options ddp.BenchOptions
local function time_workloads(options)
  local alone = { ranks = 1, device = options.device, seconds = options.seconds }
  local threaded = { ranks = 1, threads = options.ranks, device = options.device, seconds = options.seconds }
  local heading = "workload  1 rank, ms  each of %d ranks, rate  %d threads, rate  10 x batch, time"
  print(heading:format(options.ranks, options.ranks))
  for _, name in ipairs(options.names) do
    local ranks, base, threads, batch = turns.take(
      name,
      options.rounds,
      runs.step_of(name, options),
      runs.step_of(name, alone),
      runs.step_of(name, threaded),
      runs.step_of(name, alone, "batch=10")
    )
    local row = "%-8s  %10.3f  %21s  %15s  %16s"
    print(row:format(name, base.milliseconds, compared(base, ranks), compared(base, threads), compared(batch, base)))
    io.flush()
  end
end

---@param options ddp.BenchOptions
local function time_small_layers(options)
  local counts, commands = { 10, 100, 1000 }, {}
  for position, count in ipairs(counts) do
    commands[position] = runs.step_of("mlp", options, "layers=" .. count)
  end
  print(("small layers on %d ranks with AdamW, ms, and time beside the row above"):format(options.ranks))
  local times = { turns.take("mlp", options.rounds, unpack(commands)) }
  for position, count in ipairs(counts) do
    local growth = position > 1 and "  " .. compared(times[position], times[position - 1]) or ""
    print(("%8d  %10.3f%s"):format(count, times[position].milliseconds, growth))
  end
end

---@param options ddp.BenchOptions
local function run(options)
  local heading = "%s; beside 1 rank with 1 thread, in the best of %d turns (and in the typical round)\n"
  print(heading:format(options.device, options.rounds))
  time_workloads(options)
  print()
  time_small_layers(options)
end

---@type ddp.BenchMode
return {
  run = run,
  help = [[more ranks, more threads, ten times the batch, and ten times the tensors
    (default: cnn, lstm, resnet18 and gpt, 10 rounds)]],
  defaults = { names = { "cnn", "lstm", "resnet18", "gpt" }, rounds = 10 },
}
