#include "backend/cuda/memory.h"

// The driver loads kernels, and NCCL makes buffers, only when they are first used, and NCCL's failure cannot be caught.
// So tensors leave some memory spare. Half of that is kept free even if other programs fill the GPU later.
static int64_t kept_free_bytes[MAX_GPUS];

static int64_t smaller(int64_t first, int64_t second) { return first < second ? first : second; }

int64_t cuda_plan_memory(Device device) {
  enum { LEAST_SPARE_BYTES = 1 << 30 };
  size_t free_bytes = 0, total_bytes = 0;
  CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  int64_t spare = total_bytes / 32 > LEAST_SPARE_BYTES ? (int64_t)total_bytes / 32 : LEAST_SPARE_BYTES;
  spare = smaller(spare, smaller((int64_t)total_bytes / 8, (int64_t)free_bytes / 2));
  kept_free_bytes[device] = spare / 2;
  return (int64_t)free_bytes - spare;
}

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
  size_t free_bytes = 0, total_bytes = 0;
  cudaError_t status = cudaMemGetInfo(&free_bytes, &total_bytes);
  if (status == cudaSuccess && bytes + (size_t)kept_free_bytes[device] <= free_bytes) {
    status = cudaMalloc(&data, bytes);
  }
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

// Each cudaMalloc is slow, but a segment can only be given back whole.
static int64_t segment_bytes(int64_t total_bytes) {
  enum { LEAST_BYTES = 16 << 20, MOST_BYTES = 1 << 30 };
  int64_t bytes = LEAST_BYTES + total_bytes / 8;
  return bytes < MOST_BYTES ? bytes : MOST_BYTES;
}

#ifdef EMULATOR_CHECKS_BOUNDS
static void set_bounds(Device device, void *data, size_t bytes, size_t usable_bytes) {
  emulator_set_bounds(cuda_gpus[device].stream, data, bytes, usable_bytes);
}
#endif

const MemorySource cuda_memory = {
    .alignment = 256, // What cudaMalloc gives, and cuBLASLt expects.
    .segment_bytes = segment_bytes,
    .allocate = allocate,
    .free = give_back,
#ifdef EMULATOR_CHECKS_BOUNDS
    .set_bounds = set_bounds,
#endif
};
