// What the operators that pick elements by their order share.
#ifndef DDP_OPS_REDUCE_SORTING_H
#define DDP_OPS_REDUCE_SORTING_H

#include "dispatch/operator.h"

// A scalar counts as one element.
static inline int64_t length_along(const Tensor *tensor, int dim) { return tensor->ndim ? tensor->shape[dim] : 1; }

// The positions of the `count` elements along `dim` whose ranks start at `first`, which counts from 0.
Tensor *ranked_positions(Tensor *input, int dim, bool descending, int64_t first, int64_t count);

// The first `count` of them.
Tensor *top_positions(Tensor *input, int64_t count, int dim, bool largest);

// Ends a composite: the elements of its first argument at the positions, and then the positions.
Tensor *values_and_positions(Call *call, int dim, Tensor *positions, bool keepdim);

#endif
