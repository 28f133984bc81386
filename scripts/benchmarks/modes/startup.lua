--- How long ddp-lua, and Python with PyTorch, take to show a prompt.
local median = require("median")
local runs = require("runs")
local time_to_prompt = require("time_to_prompt")

---@param options ddp.BenchOptions
local function run(options)
  local ours = { label = "ddp-lua", words = { runs.executable }, times = {} }
  local theirs =
    { label = "PyTorch " .. runs.torch_version(), words = { runs.python, "-i", "-c", "import torch" }, times = {} }
  for round = 1, options.rounds do
    for _, side in ipairs({ ours, theirs }) do
      local milliseconds, output = time_to_prompt(side.words)
      side.times[round] = milliseconds or runs.quit(("%s showed no prompt:\n%s"):format(side.words[1], output))
    end
  end
  print(("from the start to the prompt, on a pseudo-terminal; median of %d runs in turns\n"):format(options.rounds))
  for _, side in ipairs({ ours, theirs }) do
    print(("%-24s %8.1f ms"):format(side.label, median(side.times)))
  end
  print(("%-24s %8.1fx"):format("speed-up", median(theirs.times) / median(ours.times)))
end

---@type ddp.BenchMode
return {
  run = run,
  help = "how long ddp-lua and PyTorch take to show a prompt (default: 9 rounds)",
  defaults = { rounds = 9 },
  refuses = { "names", "ranks", "seconds" },
}
