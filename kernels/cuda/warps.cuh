// Reductions over a warp and over a block, in a fixed order, so with the same result on every run.
//
// Every thread of the warp or block must make the call, and every one gets the result. Blocks are one-dimensional
// and a whole number of warps. T is float, double or int64_t. A NaN wins a maximum.
#ifndef DDP_KERNELS_CUDA_WARPS_CUH
#define DDP_KERNELS_CUDA_WARPS_CUH

#include "kernels/cuda/launch.cuh"
#include "kernels/math/scalar.h"

#define ALL_LANES 0xffffffffU

DEVICE int lane_index() { return (int)(threadIdx.x % WARP_THREADS); }
DEVICE int warp_index() { return (int)(threadIdx.x / WARP_THREADS); }

// With a `width` that is a smaller power of two, each group of that many lanes reduces on its own.
template <typename T> DEVICE T warp_sum(T value, int width = WARP_THREADS) {
  for (int distance = width / 2; distance > 0; distance /= 2) {
    value = math_add(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

template <typename T> DEVICE T warp_max(T value, int width = WARP_THREADS) {
  for (int distance = width / 2; distance > 0; distance /= 2) {
    value = math_max(value, __shfl_xor_sync(ALL_LANES, value, distance));
  }
  return value;
}

// Hands lane i of every warp the value of warp i, or `otherwise` if there is no such warp.
template <typename T> DEVICE T exchange_between_warps(T value, T otherwise) {
  __shared__ T of_warp[WARP_THREADS];
  if (lane_index() == 0) {
    of_warp[warp_index()] = value;
  }
  __syncthreads();
  T received = lane_index() < (int)(blockDim.x / WARP_THREADS) ? of_warp[lane_index()] : otherwise;
  __syncthreads(); // The next call writes the same memory.
  return received;
}

template <typename T> DEVICE T block_sum(T value) { return warp_sum(exchange_between_warps(warp_sum(value), (T)0)); }

template <typename T> DEVICE T block_max(T value) {
  value = warp_max(value);
  return warp_max(exchange_between_warps(value, value));
}

#endif
