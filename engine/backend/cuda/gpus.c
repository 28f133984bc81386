#include "backend/cuda/gpus.h"

#include "backend/cuda/memory.h"

enum { SPARE_MEMORY_DIVISOR = 32 };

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
