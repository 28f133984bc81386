--- What looks wrong in a job. It looks at its argument alone, so any machine can be described to it.
local units = require("ddp.tools.units")

local advice = {}

advice.COMPONENTS = { "ddp-lua", "LuaJIT", "MPI", "oneDNN", "CUDA driver", "cuBLAS", "cuDNN", "NCCL", "NVRTC" }

local LEAST_MEMORY_BYTES = 2 ^ 30

--- Several times worse than a healthy machine, or than 10 Gbit/s Ethernet.
local LIMITS = {
  one_host = { latency = 200e-6, bytes_per_second = 0.5e9 },
  network = { latency = 1e-3, bytes_per_second = 0.2e9 },
}

---@class ddp.doctor.Job
---@field ranks ddp.doctor.Environment[]
---@field timings ddp.doctor.Timing[]
---@field transport string?
---@field launch_failure string? why two ranks could not be started

--- The ranks of each host, in order.
---@param ranks ddp.doctor.Environment[]
---@return ddp.doctor.Environment[][]
function advice.by_host(ranks)
  local hosts, by_name = {}, {}
  for _, rank in ipairs(ranks) do
    if not by_name[rank.host] then
      by_name[rank.host] = {}
      hosts[#hosts + 1] = by_name[rank.host]
    end
    table.insert(by_name[rank.host], rank)
  end
  return hosts
end

---@param ranks ddp.doctor.Environment[] of one host
---@param say fun(message: string, ...: any)
local function check_cores(ranks, say)
  local host, cores, threads, crowded, binding = ranks[1].host, 0, 0, nil, nil
  for _, rank in ipairs(ranks) do
    cores, threads = math.max(cores, rank.usable_cores, 1), threads + rank.threads
    crowded, binding = crowded or rank.threads > rank.own_cores and rank, binding or rank.binding_advice
  end
  if binding then
    say("%s: %s", host, binding)
  elseif #ranks > cores then
    say("%s: %d ranks take turns on %d core(s); start at most %d there", host, #ranks, cores, cores)
  elseif threads > cores then
    local remedy = "lower --threads or OMP_NUM_THREADS to " .. math.floor(cores / #ranks)
    say("%s: %d threads take turns on %d core(s); %s", host, threads, cores, remedy)
  elseif crowded then
    local remedy = "give mpirun --bind-to none, or use fewer threads"
    say("%s: a rank has %d threads, but is bound to %d core(s); %s", host, crowded.threads, crowded.own_cores, remedy)
  elseif threads * 2 <= cores and ranks[1].device == "cpu" then
    local remedy = "unless that is meant, look at --threads, OMP_NUM_THREADS and taskset"
    say("%s: only %d of %d cores get a thread; %s", host, threads, cores, remedy)
  end
end

---@param ranks ddp.doctor.Environment[] of one host
---@param say fun(message: string, ...: any)
local function check_host(ranks, say)
  local first = ranks[1]
  check_cores(ranks, say)
  if not first.versions.oneDNN then
    say("%s: without oneDNN, products and convolutions are slow; install libdnnl-dev and build again", first.host)
  end
  if first.architecture == "x64" and not first.vectors:find("avx2") then
    say("%s: the processor shows no AVX2, so kernels are slow; give a virtual machine its host's CPU type", first.host)
  end
  if first.memory_bytes / #ranks < LEAST_MEMORY_BYTES then
    local share = units.bytes(first.memory_bytes / #ranks)
    say("%s: each rank has only %s of memory; raise the limit, or start fewer ranks", first.host, share)
  end
  if first.device == "none" then
    say("%s: --device cuda cannot work, because %s", first.host, first.why_no_gpu)
  elseif first.why_no_gpu and not first.why_no_gpu:find("no NVIDIA driver") then
    say("%s: no GPU is used, because %s", first.host, first.why_no_gpu)
  elseif first.why_no_more_gpus then
    say("%s: only %d GPU(s) can be used, because %s", first.host, #first.gpus, first.why_no_more_gpus)
  elseif first.device ~= "cpu" and #ranks > #first.gpus then
    say("%s: %d ranks share %d GPU(s), which rules out NCCL; start one for each", first.host, #ranks, #first.gpus)
  end
  if first.why_no_gpu_fusion then
    say("%s: operators run one by one on the GPUs, because %s", first.host, first.why_no_gpu_fusion)
  end
end

---@param ranks ddp.doctor.Environment[]
---@param what string
---@param remedy string
---@param value_of fun(rank: ddp.doctor.Environment): string?
---@param say fun(message: string, ...: any)
local function check_alike(ranks, what, remedy, value_of, say)
  local first = value_of(ranks[1]) or "none"
  for position, rank in ipairs(ranks) do
    local value = value_of(rank) or "none"
    if value ~= first then
      say("ranks differ in %s: %s on rank 0, %s on rank %d; %s", what, first, value, position - 1, remedy)
      return
    end
  end
end

---@param timing ddp.doctor.Timing
---@param is_one_host boolean
---@param say fun(message: string, ...: any)
local function check_timing(timing, is_one_host, say)
  local limits = is_one_host and LIMITS.one_host or LIMITS.network
  if not timing.is_right then
    say("the all-reduce on %s gave a wrong sum; do not train on these hosts", timing.device)
  elseif timing.latency > limits.latency or timing.bytes / timing.seconds < limits.bytes_per_second then
    local remedy = is_one_host and "look for other busy programs, and for ranks that share a core"
      or "name the fastest network, as with mpirun --mca btl_tcp_if_include, and look for other busy programs"
    say("the all-reduce on %s is slow; %s", timing.device, remedy)
  end
end

---@param job ddp.doctor.Job
---@return string[]
function advice.of(job)
  local found, ranks, hosts = {}, job.ranks, advice.by_host(job.ranks)
  local function say(message, ...)
    found[#found + 1] = message:format(...)
  end
  for _, host in ipairs(hosts) do
    check_host(host, say)
  end
  for _, component in ipairs(advice.COMPONENTS) do
    check_alike(ranks, "the version of " .. component, "install the same on every host", function(rank)
      return rank.versions[component]
    end, say)
  end
  check_alike(ranks, "their device", "give all the same --device", function(rank)
    return rank.device:match("^%a+")
  end, say)
  check_alike(ranks, "vector instructions", "they may round differently, and the slowest sets the pace", function(rank)
    return rank.vectors
  end, say)
  if job.launch_failure then
    say("two ranks could not be started: %s", job.launch_failure)
  elseif #hosts == 1 and job.transport and job.transport ~= "shared memory" then
    say("ranks of one host exchange by %s, not shared memory; look at the size of /dev/shm", job.transport)
  end
  for _, timing in ipairs(job.timings) do
    check_timing(timing, #hosts == 1, say)
  end
  return found
end

return advice
