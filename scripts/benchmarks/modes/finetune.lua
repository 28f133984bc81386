--- A step of fine-tuning SmolLM2-135M, beside transformers and peft under PyTorch DDP.
local runs = require("runs")
local turns = require("turns")

local CASES = { "lora", "full", "lora-autocast", "full-autocast" }

--- Both sides start from the same weights and tokens, so their first losses show that they do the same work.
local LOSS_TOLERANCE = { float32 = 1e-4, autocast = 2e-2 }

---@param job any
---@return number
local function first_loss(job)
  return (assert(tonumber(table.concat(job.printed, "\n"):match("first_loss (%S+)"))))
end

---@param name string
---@param options ddp.BenchOptions
local function compare(name, options)
  local kind, precision = name:match("^%a+"), name:match("%-(%a+)$") or "float32"
  local ours, theirs = turns.take(
    "step",
    options.rounds,
    ("%s %s %s"):format(runs.launch("finetuning.lua", options), kind, precision),
    ("%s %s %s %s"):format(runs.pytorch_ranks("pytorch_finetuning.py", options), kind, precision, options.device)
  )
  if math.abs(first_loss(ours) / first_loss(theirs) - 1) > LOSS_TOLERANCE[precision] then
    runs.quit(("%s: the first loss is %g, but PyTorch's is %g"):format(name, first_loss(ours), first_loss(theirs)))
  end
  local ratios = ("%7.2fx  %6.2fx"):format(turns.ratios(theirs, ours))
  local memory = ("%10.0f  %10.0f  %5.0f%%"):format(
    ours.megabytes,
    theirs.megabytes,
    100 * ours.megabytes / theirs.megabytes
  )
  print(("%-13s  %10.0f  %10.0f  %s  %s"):format(name, ours.milliseconds, theirs.milliseconds, ratios, memory))
  io.flush()
end

---@param options ddp.BenchOptions
local function run(options)
  local heading =
    "%d x %s, 1 thread and 4 x 128 tokens a rank, AdamW, PyTorch %s; the best of %d steps; peak resident MB\n"
  print(heading:format(options.ranks, options.device, runs.torch_version(), options.rounds))
  print("case           ddp-lua ms  PyTorch ms  speed-up  typical  ddp-lua MB  PyTorch MB  memory")
  for _, name in ipairs(options.names) do
    compare(name, options)
  end
end

---@type ddp.BenchMode
return {
  run = run,
  help = [[a step of SmolLM2-135M, or of the Llama that BENCH_MODEL names, beside transformers and peft: ]]
    .. table.concat(CASES, ", ")
    .. " (default: the first two, for 5 rounds)",
  choices = { kind = "case", names = CASES },
  defaults = { names = { "lora", "full" }, rounds = 5 },
  refuses = { "seconds" },
}
