-- Milliseconds per step of fine-tuning SmolLM2-135M, measured as pytorch_finetuning.py measures transformers and peft.
-- usage: ddp-lua -n 2 --threads 1 finetuning.lua lora|full [float32|autocast]
-- Prints `first_loss X`, `step MS` for each turn, and from each rank `peak_kilobytes N`; see turns.lua.
local ddp = require("ddp")
local timed_job = require("timed_job")
local nn, dist = ddp.nn, ddp.dist

local MODEL = os.getenv("BENCH_MODEL") or "HuggingFaceTB/SmolLM2-135M-Instruct"
local SEQUENCES_PER_RANK, TOKENS = 4, 128

local network = ddp.models.llama({ pretrained = MODEL, device = dist.device() })
if arg[1] == "lora" then
  ddp.models.lora(network, { r = 16, lora_alpha = 32, target_modules = "all-linear" })
end
local model = nn.DDP(network:train(), { autocast = arg[2] == "autocast" and "bfloat16" })
local optimizer = ddp.optim.AdamW(model:parameters(), { lr = 1e-5 })

-- There is no padding, and every token counts, so neither side can skip a row.
local places = ddp.arange(dist.world_size() * SEQUENCES_PER_RANK * TOKENS):view(-1, TOKENS)
local ids = dist.split(places * 7919 % model.config.vocab_size + 1):to(dist.device())

---@return number milliseconds
---@return number loss
local function step()
  local start = ddp.time()
  optimizer:zero_grad()
  local loss = model:loss(ids)
  loss:backward()
  optimizer:step()
  local value = loss:item()
  return (ddp.time() - start) * 1e3, value
end

local function take_turn()
  dist.print(("step %.1f"):format((step())))
  io.flush()
end

dist.print(("first_loss %.6f"):format(select(2, step())))
timed_job.take_turns(take_turn)
timed_job.print_peak_memory()
