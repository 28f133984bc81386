// The order of the elements in each slice of an array.
#ifndef DDP_KERNELS_CUDA_REDUCE_SORT_CUH
#define DDP_KERNELS_CUDA_REDUCE_SORT_CUH

#include "kernels/cuda/offsets.cuh"

// Keys are ordered as the elements are, and equal where they are. Positions count from 0.
struct alignas(VECTOR_BYTES) SortEntry {
  uint64_t key;
  int64_t position;
};

#define SORT_KEY_SIGN ((uint64_t)1 << 63)

// Undoes the ascending key of an integer.
DEVICE int64_t integer_of_key(uint64_t key) { return (int64_t)(key ^ SORT_KEY_SIGN); }

// Returns scratch memory with the sorted entries of slice after slice. Operand 0 of `slices` is `input`.
const SortEntry *sort_slices(const Array *input, int dim, const Loop &slices, bool descending);

#endif
