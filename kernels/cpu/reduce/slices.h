// The one-dimensional slices of arrays along a dimension, for the kernels that take one whole slice at a time.
#ifndef DDP_KERNELS_CPU_REDUCE_SLICES_H
#define DDP_KERNELS_CPU_REDUCE_SLICES_H

#include "kernels/cpu/tile.h"
#include "kernels/loop.h"

enum { INPUT, OUTPUT, EXTRA, SLICE_OPERANDS };

typedef struct Slices {
  const Array *arrays[SLICE_OPERANDS];
  int64_t strides[SLICE_OPERANDS]; // Along a slice.
  Loop starts;
  int64_t length;
} Slices;

static inline int64_t slice_length(const Array *array, int dim) { return array->ndim > 0 ? array->shape[dim] : 1; }

static inline void plan_slices(Slices *slices, int operand_count, int dim) {
  const Array *input = slices->arrays[INPUT];
  const int64_t *strides[SLICE_OPERANDS];
  int64_t shape[MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    shape[d] = d == dim ? 1 : input->shape[d];
  }
  for (int k = 0; k < operand_count; k++) {
    strides[k] = slices->arrays[k]->stride;
    slices->strides[k] = input->ndim > 0 ? strides[k][dim] : 0;
  }
  loop_plan(&slices->starts, input->ndim, shape, operand_count, strides, LOOP_MEMORY_ORDER);
  slices->length = slice_length(input, dim);
}

static inline Tile slice_from(const Slices *slices, int operand, const int64_t *offsets, int64_t first) {
  int64_t stride = slices->strides[operand];
  return tile_of_run(slices->arrays[operand], offsets[operand] + first * stride, stride);
}

#endif
