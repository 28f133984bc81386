-- Times collectives on float32 tensors, and prints a line for each: its name, its bytes, and its median seconds.
-- usage: mpirun ddp-lua --threads 1 collectives.lua SECONDS
local ddp = require("ddp")
local median = require("median")
local dist = ddp.dist

local seconds = tonumber(arg[1]) or error("SECONDS must be a number")

---@param name string
---@param bytes integer of the whole tensor
---@param call fun()
local function time(name, bytes, call)
  local function once()
    dist.barrier()
    local start = ddp.time()
    call()
    return dist.all_reduce(ddp.time() - start, "max")
  end
  once()
  local times, spent = {}, 0
  while #times < 3 or spent < seconds do
    times[#times + 1] = once()
    spent = spent + times[#times]
  end
  dist.print(("timed %s %d %.9f"):format(name, bytes, median(times)))
end

local LARGEST = 2 ^ 25
for _, bytes in ipairs({ 4, 2 ^ 20, LARGEST }) do
  local x = ddp.zeros(bytes / 4)
  time("all_reduce", bytes, function()
    dist.all_reduce(x)
  end)
end
local whole = ddp.zeros(LARGEST / 4)
local share = dist.reduce_scatter(whole)
time("reduce_scatter", LARGEST, function()
  dist.reduce_scatter(whole)
end)
time("all_gather", LARGEST, function()
  dist.all_gather(share)
end)
