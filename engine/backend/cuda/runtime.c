// The GPUs in use, and the module's errors.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/gpus.h"

enum { MESSAGE_BYTES = 1024, LARGE_KERNELS = 256, SPARE_MEMORY_DIVISOR = 32 };

const ModuleHost *cuda_host;
const Gpu *cuda_gpu;
bool cuda_allows_tf32;
ModuleStats cuda_stats;
int64_t cuda_launch_count;

static Gpu gpus[MAX_GPUS];

void cuda_fail(const char *format, ...) {
  char message[MESSAGE_BYTES];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  cuda_host->fail(DDP_ERROR, message);
  abort();
}

void cuda_fail_status(cudaError_t status, const char *call) {
  cudaGetLastError(); // Or a library would take the error for its own.
  int length = (int)strcspn(call, "(");
  if (status == cudaErrorMemoryAllocation) {
    // The engine's cache may hold what a library lacks, and the caller tries once more.
    cuda_host->empty_cache();
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message,
             "out of memory on the GPU in %.*s; use a smaller batch or model, or a GPU that no other job fills", length,
             call);
    cuda_host->fail(DDP_OUT_OF_MEMORY, message);
  }
  const char *advice = status == cudaErrorNoKernelImageForDevice
                           ? "; build again with this GPU in CMAKE_CUDA_ARCHITECTURES"
                           : "; an earlier call may be the cause, and CUDA_LAUNCH_BLOCKING=1 shows which";
  cuda_fail("CUDA reports \"%s\" in %.*s%s", cudaGetErrorString(status), length, call, advice);
}

static int attribute(enum cudaDeviceAttr which, Device device) {
  int value = 0;
  CUDA_CHECK(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

static void set_up(Device device) {
  Gpu gpu = {.index = device,
             .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, device),
             .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
             .capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
                           attribute(cudaDevAttrComputeCapabilityMinor, device)};
  size_t free_bytes = 0, total_bytes = 0;
  CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  CUDA_CHECK(cudaStreamCreateWithFlags(&gpu.stream, cudaStreamNonBlocking));
  // The cache grows to its limit, but the driver loads kernels, and NCCL makes buffers, only when they are first used.
  cuda_host->allocator_add_device(device, &cuda_memory, (int64_t)(total_bytes - total_bytes / SPARE_MEMORY_DIVISOR));
  gpus[device] = gpu;
}

void cuda_select(Device device) {
  if (cuda_gpu == &gpus[device]) {
    return;
  }
  cuda_gpu = NULL;
  CUDA_CHECK(cudaSetDevice(device));
  if (!gpus[device].stream) {
    set_up(device);
  }
  cuda_gpu = &gpus[device];
}

const Gpu *cuda_gpu_at(Device device) { return &gpus[device]; }

int cuda_count_devices(const char **reason) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) {
    return count < MAX_GPUS ? count : MAX_GPUS;
  }
  cudaGetLastError();
  if (status == cudaErrorInsufficientDriver) {
    *reason = "the NVIDIA driver is missing, or older than the CUDA toolkit of this build; install or update it";
  } else if (status == cudaSuccess || status == cudaErrorNoDevice) {
    *reason = "the driver shows no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";
  } else {
    *reason = cudaGetErrorString(status);
  }
  return 0;
}

void *cuda_scratch(int64_t bytes) { return cuda_host->allocator_scratch(cuda_gpu->index, bytes); }

void cuda_zero(void *data, int64_t bytes) { CUDA_CHECK(cudaMemsetAsync(data, 0, (size_t)bytes, cuda_gpu->stream)); }

// The runtime's call costs as much as a launch, so what each kernel was granted is remembered.
void cuda_allow_shared(const void *kernel, size_t bytes) {
  static struct {
    const void *kernel;
    const Gpu *gpu;
    size_t bytes;
  } grants[LARGE_KERNELS];
  size_t slot = ((uintptr_t)kernel / 16 + (size_t)cuda_gpu->index) % LARGE_KERNELS;
  if (grants[slot].kernel != kernel || grants[slot].gpu != cuda_gpu || grants[slot].bytes < bytes) {
    CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (int)bytes));
    grants[slot].kernel = kernel;
    grants[slot].gpu = cuda_gpu;
    grants[slot].bytes = bytes;
  }
}
