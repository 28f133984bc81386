--- Times all-reduces, and checks their sums.
local cuda = require("ddp.cuda")
local ddp = require("ddp")
local dist = require("ddp.dist")
local environment = require("ddp.tools.doctor.environment")
local two_ranks = require("ddp.tools.doctor.two_ranks")

local timing = {}

local LARGE_ELEMENTS = 2 ^ 22
local LEAST_ROUNDS, MOST_ROUNDS, SECONDS = 3, 200, 0.2

---@class ddp.doctor.Timing
---@field device string
---@field latency number seconds for one element
---@field bytes integer of the large tensor
---@field seconds number for the large tensor
---@field is_right boolean

--- The median time of the slowest rank, and whether all sums were right.
---@param elements integer
---@param device string
---@return number
---@return boolean
local function time_all_reduce(elements, device)
  local x, size, times, started = ddp.empty({ elements }, { device = device }), dist.world_size(), {}, ddp.time()
  repeat
    x:fill_(dist.rank() + 1)
    cuda.synchronize()
    dist.barrier()
    local before = ddp.time()
    dist.all_reduce(x)
    cuda.synchronize()
    times[#times + 1] = ddp.time() - before
  until #times >= LEAST_ROUNDS and dist.any(#times >= MOST_ROUNDS or ddp.time() - started > SECONDS)
  table.sort(times)
  local slowest = math.max(unpack(dist.all_gather_object(times[math.ceil(#times / 2)])))
  return slowest, dist.all(x:eq(size * (size + 1) / 2):all():item())
end

--- All ranks call it. It times the CPU, and the GPUs if every rank has one.
---@return ddp.doctor.Timing[]
function timing.measure()
  local has_device, own = pcall(dist.device)
  local results = {}
  for _, device in ipairs(dist.all(has_device and own ~= "cpu") and { "cpu", own } or { "cpu" }) do
    local latency, is_small_right = time_all_reduce(1, device)
    local seconds, is_large_right = time_all_reduce(LARGE_ELEMENTS, device)
    results[#results + 1] = {
      device = device:match("^%a+"),
      latency = latency,
      bytes = LARGE_ELEMENTS * 4,
      seconds = seconds,
      is_right = is_small_right and is_large_right,
    }
  end
  return results
end

--- What the ranks of `timing.in_new_job` run.
function timing.print_for_parent()
  local cpu = timing.measure()[1]
  local transport = environment.gather().transport
  dist.print(("timed %.9f %d %.9f %s %s"):format(cpu.latency, cpu.bytes, cpu.seconds, cpu.is_right, transport))
end

--- Starts two ranks on this host, and times them.
---@return ddp.doctor.Timing[]? timings
---@return string # their transport, or why there are no timings
function timing.in_new_job()
  local output = two_ranks.run("--device cpu --timeout 20", "require('ddp.tools.doctor.timing').print_for_parent()")
  local latency, bytes, seconds, is_right, transport = output:match("timed (%S+) (%S+) (%S+) (%S+) ([^\r\n]+)")
  if not latency then
    return nil, (output:gsub("%-%-%-+", ""):gsub("%s+", " "):gsub("^ ?ddp%-lua: ", ""):gsub(" $", ""))
  end
  local cpu = { device = "cpu", latency = tonumber(latency), bytes = tonumber(bytes), seconds = tonumber(seconds) }
  cpu.is_right = is_right == "true"
  return { cpu }, transport
end

return timing
