--- The GPUs as a whole. Every function works on a machine that has none.
local arguments = require("ddp.internal.arguments")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")

local cuda = {}

--- How many GPUs this process can use.
---@return integer
function cuda.device_count()
  return operators.gpu_count()
end

--- Whether this process can use a GPU.
---@return boolean
function cuda.is_available()
  return cuda.device_count() > 0
end

--- synchronize(device?): waits for pending collectives, and then for all work on a device, given by name or number: by
--- default, on every GPU in use.
---@param ... any
function cuda.synchronize(...)
  local device = arguments.parse("synchronize", { "device" }, ...)
  native.check(native.C.ddp_job_wait(0))
  operators.synchronize(type(device) == "number" and "cuda:" .. device or device)
end

--- Lets float32 matmuls and convolutions round their inputs to TF32's 10 bits, which is faster. It is off at first.
---@param allowed boolean? nil only asks
---@return boolean # the setting before the call
function cuda.allow_tf32(allowed)
  return operators.allow_tf32(allowed)
end

---@class ddp.CudaStats
---@field launches integer without the libraries' kernels
---@field host_waits integer
---@field uploads integer
---@field downloads integer
---@field device_allocations integer the misses of the caching allocator
---@field slow_convolutions integer the passes that cuDNN refused
---@field slow_matmuls integer the products that cuBLASLt refused
---@field compiled_kernels integer the fused kernels that NVRTC compiled
---@field cached_kernels integer those that were found on disk
---@field interpreted_launches integer the launches of fused programs that had no kernel yet

--- In the order of ModuleStats.
local COUNTERS = {
  "launches",
  "host_waits",
  "uploads",
  "downloads",
  "device_allocations",
  "slow_convolutions",
  "slow_matmuls",
  "compiled_kernels",
  "cached_kernels",
  "interpreted_launches",
}

--- Counts since the start, over all GPUs.
---@return ddp.CudaStats
function cuda.stats()
  local stats = {}
  for position, name in ipairs(COUNTERS) do
    stats[name] = operators.gpu_statistic(position)
  end
  return stats
end

return cuda
