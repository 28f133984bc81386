// What the operators that work through lists of positions share.
#ifndef DDP_OPS_INDEX_POSITIONS_H
#define DDP_OPS_INDEX_POSITIONS_H

#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"

// A list of positions along `dim`, repeated over the input's other dimensions.
static inline Tensor *expand_positions(Tensor *positions, const Tensor *input, int dim) {
  int64_t sizes[MAX_DIMS], strides[MAX_DIMS] = {0};
  strides[dim] = positions->ndim ? positions->stride[0] : 0;
  return tensor_window(positions, resized_shape(shape_of(input), dim, positions->numel, sizes),
                       (Ints){strides, input->ndim}, 0);
}

// A position takes eight bytes, and an element may take one. So an operator that makes its own positions makes them
// for a block at a time: this many of `count`, which is a small share, but enough to be worth a kernel's launch.
static inline int64_t block_length(int64_t count) {
  enum { LEAST_LENGTH = 1 << 14, MOST_BLOCKS = 256 };
  return count / MOST_BLOCKS < LEAST_LENGTH ? LEAST_LENGTH : count / MOST_BLOCKS + 1;
}

// Up to `length` positions of a dimension from `first`, which counts from 0.
static inline Tensor *block_of(const Tensor *tensor, int dim, int64_t first, int64_t length) {
  int64_t sizes[MAX_DIMS], rest = tensor->shape[dim] - first;
  return tensor_window(tensor, resized_shape(shape_of(tensor), dim, length < rest ? length : rest, sizes),
                       strides_of(tensor), first * tensor->stride[dim]);
}

#endif
