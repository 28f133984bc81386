--- What one rank knows of its process and host, as plain values that can be sent to rank 0.
local cuda = require("ddp.cuda")
local ddp = require("ddp")
local dist = require("ddp.dist")
local ffi = require("ffi")
local gpu = require("ddp.tools.doctor.gpu")
local operators = require("ddp.internal.operators")

local C = require("ddp.internal.native").C

local environment = {}

--- As /proc/cpuinfo names them, on x86-64 and on Arm.
local VECTOR_FLAGS = "sse4_2 avx avx2 fma avx512f avx512_vnni avx512_bf16 avx512_fp16 amx_bf16 asimd sve bf16"

---@class ddp.doctor.Environment
---@field host string
---@field versions table<string, string> by component
---@field processor string
---@field architecture string
---@field vectors string
---@field threads integer
---@field cpus string the processors that it may run on, as "0-3,8"
---@field own_cores integer
---@field usable_cores integer
---@field ranks_on_host integer
---@field binding_advice string?
---@field memory_bytes number
---@field device string
---@field gpus string[]
---@field why_no_gpu string?
---@field why_no_more_gpus string?
---@field why_no_gpu_fusion string?
---@field transport string?
---@field gpu_transport string?

---@param path string
---@return string
local function read(path)
  local file = io.open(path)
  if not file then
    return ""
  end
  local text = file:read("*a") or ""
  file:close()
  return text
end

---@param pointer ffi.cdata*
---@return string?
local function optional_text(pointer)
  return pointer ~= nil and ffi.string(pointer) or nil
end

---@param cpuinfo string
---@return string
local function vector_flags(cpuinfo)
  local all = " " .. (cpuinfo:match("\nflags%s*:([^\n]*)") or cpuinfo:match("\nFeatures%s*:([^\n]*)") or "") .. " "
  local found = {}
  for flag in VECTOR_FLAGS:gmatch("%S+") do
    found[#found + 1] = all:find(" " .. flag .. " ", 1, true) and flag or nil
  end
  return table.concat(found, " ")
end

---@param cores any a ddp_cores
---@return string
local function cpu_list(cores)
  local ranges, first = {}, nil
  for cpu = 0, C.DDP_MAX_CPUS do
    if cpu < C.DDP_MAX_CPUS and cores.core_of_cpu[cpu] >= 0 then
      first = first or cpu
    elseif first then
      ranges[#ranges + 1], first = first == cpu - 1 and tostring(first) or first .. "-" .. cpu - 1, nil
    end
  end
  return table.concat(ranges, ",")
end

---@return string
function environment.host()
  return read("/proc/sys/kernel/hostname"):match("%S+") or "this host"
end

---@return ddp.doctor.Environment
function environment.gather()
  local machine, cores = ffi.new("ddp_machine"), ffi.new("ddp_cores") ---@type any, any
  C.ddp_machine_describe(machine)
  C.ddp_cores_describe(cores)
  local cpuinfo, versions = read("/proc/cpuinfo"), gpu.versions(read("/proc/self/maps"))
  versions["ddp-lua"], versions.LuaJIT = ddp.version, jit.version:match("%S+$")
  versions.MPI = ffi.string(machine.mpi_version):match("^[^,\n]*")
  versions.oneDNN = optional_text(machine.onednn_version) --[[@as string]]
  local has_device, device = pcall(dist.device)
  return {
    host = environment.host(),
    versions = versions,
    processor = cpuinfo:match("model name%s*: ([^\n]*)") or jit.arch,
    architecture = jit.arch,
    vectors = vector_flags(cpuinfo),
    threads = ddp.get_num_threads(),
    cpus = cpu_list(cores),
    own_cores = cores.own,
    usable_cores = cores.usable,
    ranks_on_host = cores.ranks_on_host,
    binding_advice = optional_text(C.ddp_cores_advice(cores)),
    memory_bytes = tonumber(machine.memory_bytes),
    device = has_device and device or "none",
    gpus = gpu.names(cuda.device_count()),
    why_no_gpu = optional_text(machine.why_no_gpu),
    why_no_more_gpus = operators.why_no_more_gpus(),
    why_no_gpu_fusion = operators.why_no_gpu_fusion(),
    transport = optional_text(machine.host_transport),
    gpu_transport = optional_text(machine.gpu_transport),
  }
end

return environment
