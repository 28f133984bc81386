#include "backend/cuda/gpus.h"

#include <stdio.h>

#include "backend/cuda/memory.h"
#include "kernels/cuda/architectures.h"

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
  int64_t capacity_bytes = cuda_plan_memory(device);
  CUDA_CHECK(cudaStreamCreateWithFlags(&gpu.stream, cudaStreamNonBlocking));
  cuda_host->allocator_add_device(device, &cuda_memory, capacity_bytes);
  cuda_gpus[device] = gpu;
}

void cuda_select(Device device) {
  if (cuda_gpu == &cuda_gpus[device]) {
    return;
  }
  cuda_gpu = NULL;
  CUDA_CHECK(cudaSetDevice(device));
  if (!cuda_gpus[device].stream) {
    set_up(device);
  }
  cuda_gpu = &cuda_gpus[device];
}

// NULL if there is nothing against it.
static const char *why_unusable(Device device) {
  static char text[512];
  int major = 0, minor = 0;
  cudaError_t status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  status = status == cudaSuccess ? cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device) : status;
  if (status != cudaSuccess) {
    cudaGetLastError();
    return cudaGetErrorString(status);
  }
  if (cuda_has_code_for(10 * major + minor)) {
    return NULL;
  }
  snprintf(text, sizeof text,
           "this build has no code for GPU %d, which has compute capability %d.%d; build again with %d%d in "
           "CMAKE_CUDA_ARCHITECTURES%s, or name only other GPUs in CUDA_VISIBLE_DEVICES",
           device, major, minor, major, minor, 10 * major + minor < 75 ? " and CUDA 12" : "");
  return text;
}

// Those after an unusable GPU are left out with it, so that cuda:N is always the runtime's GPU N.
static int count_usable(int visible, const char **reason) {
  int count = 0;
  *reason = NULL;
  while (count < visible && count < MAX_GPUS && !(*reason = why_unusable(count))) {
    count++;
  }
  return count;
}

int cuda_count_devices(const char **reason) {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) {
    return count_usable(count, reason);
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
