// A team is the threads that share one row of values: a thread, a warp or a whole block of BLOCK_THREADS.
#ifndef DDP_KERNELS_CUDA_TEAMS_CUH
#define DDP_KERNELS_CUDA_TEAMS_CUH

#include "kernels/cuda/warps.cuh"

template <int TEAM, typename T> DEVICE T team_sum(T value) {
  return TEAM == BLOCK_THREADS ? block_sum(value) : warp_sum(value, TEAM);
}

template <int TEAM, typename T> DEVICE T team_max(T value) {
  return TEAM == BLOCK_THREADS ? block_max(value) : warp_max(value, TEAM);
}

// Longer rows than this get a block each.
enum { LONGEST_WARP_ROW = 1024 };

// Shares rows out among the teams of `blocks` blocks, of which this is number `block`.
#define FOR_EACH_ROW(row, count, TEAM, block, blocks) \
  for (int64_t row = (int64_t)(block) * (BLOCK_THREADS / (TEAM)) + threadIdx.x / (TEAM); row < (count); \
       row += (int64_t)(blocks) * (BLOCK_THREADS / (TEAM)))

#define FOR_EACH_IN_ROW(i, length, TEAM) \
  _Pragma("unroll 4") for (int64_t i = threadIdx.x % (TEAM); i < (length); i += (TEAM))

#endif
