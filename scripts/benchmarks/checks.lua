-- What the agreement and replica checks cost, as a share of a training step.
-- usage: ddp-lua -n 2 --threads 1 checks.lua WORKLOAD [SECONDS]
--
-- The difference of two runs would drown in a machine's noise, so each part is timed where it happens. The engine keeps
-- the time of the replica check. A barrier is an agreement and nothing else; one is timed in each step, after the
-- forward pass has emptied the caches, on the rank that comes last and so does not wait for another's computing.
local C = require("ffi").C
local ddp = require("ddp")
local workloads = require("workloads")
local nn, dist = ddp.nn, ddp.dist

local WARM_UP_STEPS, MIN_STEPS = 3, 10

local workload = workloads.by_name[arg[1]] or error("name a workload: " .. table.concat(workloads.names, ", "))
local seconds = tonumber(arg[2] or 20) or error("SECONDS must be a number")

ddp.manual_seed(0)
local model = nn.DDP(workload.model():to(dist.device()))
local optimizer = workload.optimizer(model:parameters())
local x, y = workloads.global_batch(workload, 1)

---@return { step: number, agreement: number, replica_check: number, agreements: number }
local function step()
  local start, checking = ddp.time(), C.ddp_replica_check_seconds()
  local transfers = dist.stats().transfers
  optimizer:zero_grad()
  local loss = nn.functional.cross_entropy(model(x), y)
  local arrival = ddp.time()
  dist.barrier()
  local agreement = ddp.time() - arrival
  loss:backward()
  optimizer:step()
  return {
    step = ddp.time() - start,
    agreement = agreement,
    replica_check = C.ddp_replica_check_seconds() - checking,
    -- Each payload counts as an agreement of its own, though buckets may share one.
    agreements = dist.stats().transfers - transfers,
  }
end

local estimate
for _ = 1, WARM_UP_STEPS do
  estimate = dist.mean(step().step)
end
local steps = {}
for position = 1, math.max(MIN_STEPS, math.floor(seconds / estimate)) do
  steps[position] = step()
end

---@param field string
---@param op "min"|"max" which rank's value counts in each step
---@return number median
---@return number mean
local function summarise(field, op)
  local values = {}
  for position, costs in ipairs(steps) do
    values[position] = costs[field]
  end
  local sorted = dist.all_reduce(ddp.tensor(values, { dtype = "float64" }), { op = op }):sort()
  return sorted[math.ceil(#steps / 2)]:item(), sorted:mean():item()
end

local step_median, step_mean = summarise("step", "min")
local count = summarise("agreements", "max")
local agreement_median, agreement_mean = summarise("agreement", "min")
local check_median, check_mean = summarise("replica_check", "max")

---@param label string
---@param median number
---@param mean number
local function print_row(label, median, mean)
  local row = "  %-14s %9.1f us %7.3f%% %9.1f us %7.3f%%"
  dist.print(row:format(label, median * 1e6, median / step_median * 100, mean * 1e6, mean / step_mean * 100))
end

local heading = "%s on %d ranks: %d steps of %.3f ms (median)\n  %36s %21s"
dist.print(heading:format(workload.name, dist.world_size(), #steps, step_median * 1e3, "median", "mean"))
print_row(count .. " agreements", count * agreement_median, count * agreement_mean)
print_row("replica check", check_median, check_mean)
print_row("together", count * agreement_median + check_median, count * agreement_mean + check_mean)
