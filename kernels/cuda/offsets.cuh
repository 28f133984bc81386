// A Loop in the form that kernels take: it turns a position into offsets, by multiplying instead of dividing.
#ifndef DDP_KERNELS_CUDA_OFFSETS_CUH
#define DDP_KERNELS_CUDA_OFFSETS_CUH

#include "kernels/cuda/launch.cuh"
#include "kernels/loop.h"

// Marks a struct parameter that is read in place, and not copied for each thread.
#define IN_PLACE const __grid_constant__

// For n and size below 2^31, n / size = (high word of n * magic + n) >> shift (Granlund and Montgomery, 1994).
struct Divisor {
  int64_t size;
  uint32_t magic, shift;
};

static inline Divisor divisor_of(int64_t size) {
  Divisor divisor = {size, 0, 0};
  if (size > 1 && size <= INT32_MAX) {
    divisor.shift = 64 - __builtin_clzll((uint64_t)size - 1);
    divisor.magic = (uint32_t)(((((uint64_t)1 << divisor.shift) - size) << 32) / size + 1);
  }
  return divisor;
}

DEVICE int64_t divide(int64_t n, const Divisor &divisor) {
  if ((n | divisor.size) <= INT32_MAX) {
    return (__umulhi((uint32_t)n, divisor.magic) + (uint32_t)n) >> divisor.shift;
  }
  return n / divisor.size;
}

template <int OPERANDS> struct OffsetCalculator {
  int64_t count;
  int ndim; // At least 1.
  struct {
    Divisor extent;
    int64_t stride[OPERANDS];
  } dims[MAX_DIMS];
};

// Takes the loop's first operands.
template <int OPERANDS> static inline OffsetCalculator<OPERANDS> offset_calculator(const Loop &loop) {
  OffsetCalculator<OPERANDS> positions = {};
  positions.count = loop_count(&loop, 0);
  positions.ndim = loop.ndim > 0 ? loop.ndim : 1;
  for (int d = 0; d < positions.ndim; d++) {
    positions.dims[d].extent = divisor_of(loop.dims[d].size);
    for (int k = 0; k < OPERANDS; k++) {
      positions.dims[d].stride[k] = loop.dims[d].stride[k];
    }
  }
  return positions;
}

template <int OPERANDS> struct Offsets { int64_t of[OPERANDS]; };

template <int OPERANDS>
DEVICE Offsets<OPERANDS> offsets_at(const OffsetCalculator<OPERANDS> &positions, int64_t position) {
  Offsets<OPERANDS> offsets = {};
  int d = 0;
#pragma unroll 1
  for (; d < positions.ndim - 1; d++) {
    int64_t outer = divide(position, positions.dims[d].extent);
    int64_t inner = position - outer * positions.dims[d].extent.size;
    for (int k = 0; k < OPERANDS; k++) {
      offsets.of[k] += inner * positions.dims[d].stride[k];
    }
    position = outer;
  }
  for (int k = 0; k < OPERANDS; k++) {
    offsets.of[k] += position * positions.dims[d].stride[k];
  }
  return offsets;
}

// A scalar counts as one slice of one element.
static inline int64_t length_along(const Array *array, int dim) { return array->ndim > 0 ? array->shape[dim] : 1; }
static inline int64_t stride_along(const Array *array, int dim) { return array->ndim > 0 ? array->stride[dim] : 0; }

// Plans the starts of the slices along `dim`. The first array gives the shape.
static inline Loop plan_slices(const Array *const *arrays, int count, int dim) {
  int64_t shape[MAX_DIMS];
  const int64_t *strides[LOOP_MAX_OPERANDS];
  for (int d = 0; d < arrays[0]->ndim; d++) {
    shape[d] = d == dim ? 1 : arrays[0]->shape[d];
  }
  for (int k = 0; k < count; k++) {
    strides[k] = arrays[k]->stride;
  }
  Loop loop;
  loop_plan(&loop, arrays[0]->ndim, shape, count, strides, LOOP_MEMORY_ORDER);
  return loop;
}

static inline int power_of_two_above(int64_t count, int most) {
  int power = 1;
  while (power < count && power < most) {
    power *= 2;
  }
  return power;
}

#endif
