// Launching kernels. All go through `launch`, so that the same sources also compile for the host's emulator.
#ifndef DDP_KERNELS_CUDA_LAUNCH_CUH
#define DDP_KERNELS_CUDA_LAUNCH_CUH

#include <cuda_runtime.h>

#include "kernels/cuda/runtime.h"

#define DEVICE static __device__ __forceinline__

// Declares `T *name`, which points to the shared memory that the launch asked for. It is aligned to 16 bytes.
#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(T, name) \
  extern __shared__ __align__(16) unsigned char dynamic_shared[]; \
  T *name = (T *)dynamic_shared
#endif

// Keeps an argument out of type deduction, so that it is converted to the parameter's type.
template <typename T> struct Exactly { typedef T Type; };

// Queues a kernel on the compute stream. The parameters may take 4 KB in all.
template <typename... Parameters>
static inline void launch(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                          typename Exactly<Parameters>::Type... arguments) {
  enum { SHARED_BYTES_WITHOUT_ASKING = 16 << 10 };
  if (shared_bytes > SHARED_BYTES_WITHOUT_ASKING) {
    cuda_allow_shared((const void *)kernel, shared_bytes);
  }
  void *addresses[] = {(void *)&arguments...};
  cuda_launch_count++;
  cuda_check(cudaLaunchKernel(kernel, grid, block, addresses, shared_bytes, cuda_gpu->stream), "a kernel launch");
}

PORTABLE int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }
PORTABLE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
PORTABLE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

// A grid for `count` items, `per_block` to a block. It is capped, so the kernel must loop over the grid.
static inline unsigned blocks_for(int64_t count, int64_t per_block = BLOCK_THREADS) {
  enum { BLOCKS_PER_MULTIPROCESSOR = 32 };
  return (unsigned)lesser(divide_up(count, per_block), (int64_t)cuda_gpu->multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
}

// Shares 0..count-1 out among the threads of a one-dimensional grid.
#define FOR_EACH_IN_GRID(i, count) \
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (int64_t)gridDim.x * blockDim.x)

#endif
