-- Milliseconds per training step of ddp-lua, measured as pytorch_ddp.py measures PyTorch.
-- usage: ddp-lua -n 2 --threads 1 ddp_lua.lua WORKLOAD [SECONDS [VARIATION]]
-- A variation is `autocast=DTYPE`, `tf32=on`, `batch=FACTOR`, or `layers=COUNT` for a model of that many small layers.
-- Prints `first_step MS`, `WORKLOAD MEDIAN_MS`, and from each rank `peak_kilobytes N`; see turns.lua.
local ddp = require("ddp")
local median = require("median")
local timed_job = require("timed_job")
local workloads = require("workloads")
local nn, dist = ddp.nn, ddp.dist
local F = nn.functional

local WARM_UP_STEPS, MIN_STEPS = 5, 3

local workload = workloads.by_name[arg[1]] or error("name a workload: " .. table.concat(workloads.names, ", "))
local seconds = tonumber(arg[2] or 3) or error("SECONDS must be a number")

local varied, value = (arg[3] or ""):match("^(%a+)=(.+)$")
if varied == "layers" then
  workload = workloads.small_layers(workload, assert(tonumber(value)))
end
local factor = varied == "batch" and tonumber(value) or 1

if varied == "tf32" then
  ddp.cuda.allow_tf32(value == "on")
end
ddp.manual_seed(0)
local model = nn.DDP(workload.model():to(dist.device()), { autocast = varied == "autocast" and value or nil })
local optimizer = workload.optimizer(model:parameters())
local x, y = workloads.global_batch(workload, factor)

---@return number seconds
local function step()
  local start = ddp.time()
  optimizer:zero_grad()
  local loss = F.cross_entropy(model(x), y)
  loss:backward()
  optimizer:step()
  loss:item()
  return ddp.time() - start
end

---@param count integer
---@return number # their median, in seconds
local function time_steps(count)
  local times = {}
  for position = 1, count do
    times[position] = step()
  end
  return median(times)
end

dist.print(("first_step %.4f"):format(step() * 1e3))
local latest = time_steps(WARM_UP_STEPS)

local function take_turn()
  latest = time_steps(math.max(MIN_STEPS, math.floor(seconds / dist.mean(latest))))
  dist.print(("%s %.4f"):format(workload.name, latest * 1e3))
  io.flush()
end

timed_job.take_turns(take_turn)
timed_job.print_peak_memory()
