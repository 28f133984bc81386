// The emulated GPUs, the variables that configure them, and errors.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/parts.h"

namespace emulator {

static __thread int selected_device;
static __thread cudaError_t last_error;

void fault(const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("emulator: ", stderr);
  vfprintf(stderr, format, values);
  fputc('\n', stderr);
  va_end(values);
  _exit(70);
}

void print_source(const char *label, const void *code) {
  Dl_info file;
  if (!code || !dladdr(code, &file)) {
    return;
  }
  char offset[32];
  snprintf(offset, sizeof offset, "%#zx", (size_t)((const char *)code - (const char *)file.dli_fbase));
  fprintf(stderr, "%s (%s+%s):\n", label, file.dli_fname, offset);
  const char *words[] = {"addr2line", "-Cfipse", file.dli_fname, offset, nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  if (posix_spawnp(&child, words[0], &actions, nullptr, (char **)words, environ) == 0) {
    waitpid(child, nullptr, 0);
  }
  posix_spawn_file_actions_destroy(&actions);
}

std::recursive_mutex &lock() {
  static auto *mutex = new std::recursive_mutex;
  return *mutex;
}

static bool variable_is(const char *name, const char *text) {
  const char *value = getenv(name);
  return value && strcmp(value, text) == 0;
}

long number_variable(const char *name, long otherwise, long most) {
  const char *text = getenv(name);
  char *end = nullptr;
  long number = text ? strtol(text, &end, 10) : otherwise;
  if (text && (end == text || *end || number < 0 || number > most)) {
    fault("%s is \"%s\", but must be a number from 0 to %ld", name, text, most);
  }
  return number;
}

// The last of the list stands for all further GPUs.
static void read_capabilities(int *capabilities) {
  const char *text = getenv("DDP_EMULATOR_CAPABILITY");
  text = text ? text : "80";
  for (int device = 0; device < MAX_DEVICES; device++) {
    char *end = nullptr;
    capabilities[device] = (int)strtol(text, &end, 10);
    if (capabilities[device] < 10 || (*end && *end != ',')) {
      fault("DDP_EMULATOR_CAPABILITY must be numbers such as 90, with commas between them");
    }
    text = *end ? end + 1 : text;
  }
}

static Settings read_settings() {
  Settings read{};
  read.has_driver = !variable_is("DDP_EMULATOR_GPUS", "no-driver");
  read.device_count = read.has_driver ? (int)number_variable("DDP_EMULATOR_GPUS", 4, MAX_DEVICES) : 0;
  if (variable_is("CUDA_VISIBLE_DEVICES", "")) {
    read.device_count = 0;
  }
  read.capacity = (size_t)number_variable("DDP_EMULATOR_MEMORY_MB", 1024, 16 << 10) << 20;
  read.taken_by_others = (size_t)number_variable("DDP_EMULATOR_TAKEN_MB", 0, (long)(read.capacity >> 20)) << 20;
  read_capabilities(read.capabilities);
  // With so few, small inputs already make a kernel loop over its grid.
  read.multiprocessors = (int)std::max(1L, number_variable("DDP_EMULATOR_MULTIPROCESSORS", 2, 1024));
  read.launches_block = variable_is("CUDA_LAUNCH_BLOCKING", "1");
  if (variable_is("DDP_EMULATOR_ORDER", "forward")) {
    read.order = Order::FORWARD;
  } else if (variable_is("DDP_EMULATOR_ORDER", "reverse")) {
    read.order = Order::REVERSE;
  } else if (getenv("DDP_EMULATOR_ORDER") && !variable_is("DDP_EMULATOR_ORDER", "alternate")) {
    fault("DDP_EMULATOR_ORDER must be forward, reverse or alternate");
  }
  return read;
}

const Settings &settings() {
  static const Settings read = read_settings();
  return read;
}

int capability_of(int device) { return settings().capabilities[device]; }

size_t shared_bytes_of(int device) {
  int capability = capability_of(device), major = capability / 10;
  return (capability == 75 ? 64 : major < 8 ? 96 : capability == 80 ? 163 : major == 9 || major == 10 ? 227 : 99) << 10;
}

// The emulated module stands for machine code from sm_75 to sm_90, with no PTX: see __CUDA_ARCH_LIST__.
bool has_kernel_image(int device) { return capability_of(device) >= 75 && capability_of(device) < 100; }

bool is_told_to_refuse(const char *what) {
  static const char *const refused = getenv("DDP_EMULATOR_REFUSES");
  return refused && strstr(refused, what);
}

// The parity of the bits has no period, so each call in a loop meets both orders, however many calls the loop has.
bool in_reverse(uint32_t &turn) {
  return settings().order == Order::ALTERNATE ? __builtin_parity(turn++) : settings().order == Order::REVERSE;
}

cudaError_t report(cudaError_t status) {
  if (status != cudaSuccess) {
    last_error = status;
  }
  return status;
}

cudaError_t driver_status() {
  if (!settings().has_driver) {
    return report(cudaErrorInsufficientDriver);
  }
  return report(settings().device_count == 0 ? cudaErrorNoDevice : cudaSuccess);
}

int current_device() { return selected_device; }

static cudaError_t device_status(int device) {
  if (cudaError_t status = driver_status()) {
    return status;
  }
  return report(device >= 0 && device < settings().device_count ? cudaSuccess : cudaErrorInvalidDevice);
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaSuccess:
    return "no error";
  case cudaErrorInvalidValue:
    return "invalid argument";
  case cudaErrorMemoryAllocation:
    return "out of memory";
  case cudaErrorInvalidConfiguration:
    return "invalid configuration argument";
  case cudaErrorInsufficientDriver:
    return "the driver is missing or too old";
  case cudaErrorNoDevice:
    return "no device";
  case cudaErrorInvalidDevice:
    return "invalid device ordinal";
  case cudaErrorNoKernelImageForDevice:
    return "no kernel image is available for execution on the device";
  case cudaErrorInvalidResourceHandle:
    return "invalid resource handle";
  case cudaErrorNotReady:
    return "device not ready";
  default:
    return "unknown error";
  }
}

cudaError_t cudaGetDeviceCount(int *count) {
  if (settings().has_driver) {
    *count = settings().device_count;
  }
  return driver_status();
}

cudaError_t cudaSetDevice(int device) {
  cudaError_t status = device_status(device);
  if (status == cudaSuccess) {
    selected_device = device;
  }
  return status;
}

cudaError_t cudaGetDevice(int *device) {
  *device = selected_device;
  return driver_status();
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
  if (cudaError_t status = device_status(device)) {
    return status;
  }
  const std::pair<cudaDeviceAttr, int> values[] = {{cudaDevAttrMaxThreadsPerBlock, MAX_BLOCK_THREADS},
                                                   {cudaDevAttrMaxSharedMemoryPerBlock, DEFAULT_SHARED_BYTES},
                                                   {cudaDevAttrMaxSharedMemoryPerBlockOptin, shared_bytes_of(device)},
                                                   {cudaDevAttrWarpSize, WARP},
                                                   {cudaDevAttrMultiProcessorCount, settings().multiprocessors},
                                                   {cudaDevAttrComputeCapabilityMajor, capability_of(device) / 10},
                                                   {cudaDevAttrComputeCapabilityMinor, capability_of(device) % 10}};
  for (const auto &known : values) {
    if (known.first == attribute) {
      *value = known.second;
      return cudaSuccess;
    }
  }
  return report(cudaErrorInvalidValue);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
  if (cudaError_t status = device_status(device)) {
    return status;
  }
  int capability = capability_of(device);
  *properties = {"Emulated GPU", {}, settings().capacity, capability / 10, capability % 10, settings().multiprocessors};
  properties->uuid.bytes[sizeof properties->uuid.bytes - 1] = (char)(device + 1);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int length, int device) {
  snprintf(text, length, "0000:%02X:00.0", device + 1);
  return device_status(device);
}
