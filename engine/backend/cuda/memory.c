#include "backend/cuda/memory.h"

static void visit(Device device) {
  if (!cuda_gpu || cuda_gpu->index != device) {
    cudaSetDevice(device);
  }
}

static void come_back(Device device) {
  if (cuda_gpu && cuda_gpu->index != device) {
    cudaSetDevice(cuda_gpu->index);
  }
}

static void *allocate(Device device, size_t bytes) {
  void *data = NULL;
  visit(device);
  cudaError_t status = cudaMalloc(&data, bytes);
  come_back(device);
  cuda_stats.device_allocations++;
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return NULL;
  }
  cuda_check(status, "cudaMalloc");
  return data;
}

// Queued kernels may still use the block.
static void give_back(Device device, void *data, size_t bytes) {
  (void)bytes;
  visit(device);
  cuda_host_waits++;
  cudaStreamSynchronize(cuda_gpus[device].stream);
  cudaFree(data);
  come_back(device);
}

const MemorySource cuda_memory = {.allocate = allocate, .free = give_back};
