-- A step of a perceptron of 50M parameters with AdamW, measured as pytorch_fsdp.py measures FSDP2.
-- usage: ddp-lua -n 2 --threads 1 sharded.lua none|optimizer|gradients|parameters SECONDS [CHECKPOINT]
-- With a path, it takes a few steps and saves a checkpoint there. Otherwise it takes turns; see turns.lua.
local ddp = require("ddp")
local median = require("median")
local timed_job = require("timed_job")
local nn, dist = ddp.nn, ddp.dist

local WIDTH, DEPTH, ROWS_A_RANK, MIN_STEPS = 2048, 12, 32, 3

local level, seconds, path = arg[1] ~= "none" and arg[1], assert(tonumber(arg[2])), arg[3]

ddp.manual_seed(0)
local layers = nn.Sequential()
for _ = 1, DEPTH do
  layers:append(nn.Linear(WIDTH, WIDTH)):append(nn.ReLU())
end
local model = nn.DDP(layers, { shard = level }):to(dist.device())
local optimizer = ddp.optim.AdamW(model:parameters(), 1e-4)
local x = dist.split(ddp.randn(ROWS_A_RANK * dist.world_size(), WIDTH):to(dist.device()))

---@param count integer
---@return number # their median, in seconds
local function time_steps(count)
  local times = {}
  for position = 1, count do
    local start = ddp.time()
    optimizer:zero_grad()
    local loss = (model(x) - x):square():mean()
    loss:backward()
    optimizer:step()
    loss:item()
    times[position] = ddp.time() - start
  end
  return median(times)
end

local latest = time_steps(MIN_STEPS)
if path then
  ddp.checkpoint.save(path, { model = model, optimizer = optimizer })
else
  timed_job.take_turns(function()
    latest = time_steps(math.max(MIN_STEPS, math.floor(seconds / dist.all_reduce(latest, "max"))))
    dist.print(("perceptron %.4f"):format(latest * 1e3))
    io.flush()
  end)
end
timed_job.print_peak_memory()
