--- Asks NVIDIA's libraries about themselves. It opens only those that the CUDA module has already loaded.
local ffi = require("ffi")
local units = require("ddp.tools.units")

ffi.cdef([[
  int cuDriverGetVersion(int *version);
  int cuDeviceGet(int *device, int ordinal);
  int cuDeviceGetAttribute(int *value, int attribute, int device);
  int cuDeviceGetName(char *name, int length, int device);
  int cuDeviceTotalMem_v2(size_t *bytes, int device);
  int cublasGetProperty(int which, int *value);
  int cudnnGetProperty(int which, int *value);
  int ncclGetVersion(int *version);
  int nvrtcVersion(int *major, int *minor);
]])

local gpu = {}

local NAME_BYTES = 256

--- Of CUdevice_attribute.
local MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 75, 76

--- The integer that a function writes through its last argument.
---@param fn function
---@param which integer?
---@return integer
local function ask(fn, which)
  local value = ffi.new("int[1]")
  assert((which and fn(which, value) or fn(value)) == 0)
  return value[0]
end

---@param get_property function
---@return string
local function by_property(get_property)
  return ("%d.%d.%d"):format(ask(get_property, 0), ask(get_property, 1), ask(get_property, 2))
end

--- By the name of a library's file: its component's name and version.
local READERS = {
  libcuda = function(library)
    local number = ask(library.cuDriverGetVersion)
    return "CUDA driver", ("%d.%d"):format(math.floor(number / 1000), number % 1000 / 10)
  end,
  libcublas = function(library)
    return "cuBLAS", by_property(library.cublasGetProperty)
  end,
  libcudnn = function(library)
    return "cuDNN", by_property(library.cudnnGetProperty)
  end,
  libnccl = function(library)
    local number = ask(library.ncclGetVersion)
    return "NCCL", ("%d.%d.%d"):format(math.floor(number / 10000), math.floor(number / 100) % 100, number % 100)
  end,
  libnvrtc = function(library)
    local version = ffi.new("int[2]") ---@type any
    assert(library.nvrtcVersion(version, version + 1) == 0)
    return "NVRTC", ("%d.%d"):format(version[0], version[1])
  end,
}

--- The versions, by component, of the libraries in a listing like /proc/self/maps.
---@param maps string
---@return table<string, string>
function gpu.versions(maps)
  local versions = {}
  for stem, reader in pairs(READERS) do
    local path = maps:match("(/[^\n]*/" .. stem .. "%.so[.%d]*)\n")
    local succeeded, component, version = pcall(function()
      return reader(ffi.load(assert(path)))
    end)
    if succeeded then
      versions[component] = version
    end
  end
  return versions
end

---@param ordinal integer
---@return string
local function model_of(ordinal)
  local driver = ffi.load("libcuda.so.1") ---@type any
  local device, name, bytes = ffi.new("int[1]"), ffi.new("char[?]", NAME_BYTES), ffi.new("size_t[1]")
  assert(driver.cuDeviceGet(device, ordinal) == 0 and driver.cuDeviceGetName(name, NAME_BYTES, device[0]) == 0)
  assert(driver.cuDeviceTotalMem_v2(bytes, device[0]) == 0)
  return ("%s, %s"):format(ffi.string(name), units.bytes(tonumber(bytes[0]) or 0))
end

--- Each GPU's device name, with its model and memory if the driver tells.
---@param count integer
---@return string[]
function gpu.names(count)
  local names = {}
  for ordinal = 0, count - 1 do
    local is_known, model = pcall(model_of, ordinal)
    names[ordinal + 1] = "cuda:" .. ordinal .. (is_known and " (" .. model .. ")" or "")
  end
  return names
end

--- A GPU's model, memory and architecture, and how many multiprocessors it has; nothing if the driver does not tell.
---@param ordinal integer
---@return string?
---@return integer?
function gpu.details(ordinal)
  local is_known, model = pcall(model_of, ordinal)
  if not is_known then
    return nil, nil
  end
  local driver, device = ffi.load("libcuda.so.1"), ffi.new("int[1]") ---@type any, any
  driver.cuDeviceGet(device, ordinal)
  local function attribute(which)
    return ask(function(value)
      return driver.cuDeviceGetAttribute(value, which, device[0])
    end)
  end
  return ("%s, sm_%d%d"):format(model, attribute(CAPABILITY_MAJOR), attribute(CAPABILITY_MINOR)),
    attribute(MULTIPROCESSOR_COUNT)
end

return gpu
