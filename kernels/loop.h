// A plan for looping over several arrays of one shape together. Valid as C and as CUDA C++.
//
// Planning drops dimensions of size 1, orders the rest as they lie in memory, and merges neighbours wherever every
// operand allows it. So arrays of one dense layout become a single run. Dimension 0 of a loop is its innermost.
#ifndef DDP_KERNELS_LOOP_H
#define DDP_KERNELS_LOOP_H

#include "kernels/primitives.h"

enum { LOOP_MAX_OPERANDS = MAP_MAX_INPUTS + 1 };

typedef struct LoopDim {
  int64_t size;
  int64_t stride[LOOP_MAX_OPERANDS];
} LoopDim;

// Dimensions 0 and 1 can always be read: a missing one has size 1 and strides of 0.
typedef struct Loop {
  int ndim;
  int operand_count;
  LoopDim dims[MAX_DIMS];
} Loop;

typedef enum LoopOrder { LOOP_MEMORY_ORDER, LOOP_ROW_MAJOR } LoopOrder;

// The first operand that moves along both dimensions decides.
PORTABLE bool loop_belongs_inside(const LoopDim *dim, const LoopDim *other, int operand_count) {
  for (int k = 0; k < operand_count; k++) {
    if (dim->stride[k] != 0 && other->stride[k] != 0 && dim->stride[k] != other->stride[k]) {
      return dim->stride[k] < other->stride[k];
    }
  }
  return false;
}

// Moves a dimension inwards, past those between.
PORTABLE void loop_move_dim(Loop *loop, int from, int to) {
  for (int d = from; d > to; d--) {
    LoopDim inner = loop->dims[d - 1];
    loop->dims[d - 1] = loop->dims[d];
    loop->dims[d] = inner;
  }
}

PORTABLE void loop_merge_dims(Loop *loop, int operand_count) {
  int last = 0;
  for (int d = 1; d < loop->ndim; d++) {
    bool continues = true;
    for (int k = 0; k < operand_count; k++) {
      continues = continues && loop->dims[d].stride[k] == loop->dims[last].stride[k] * loop->dims[last].size;
    }
    if (continues) {
      loop->dims[last].size *= loop->dims[d].size;
    } else if (++last != d) {
      loop->dims[last] = loop->dims[d];
    }
  }
  loop->ndim = loop->ndim > 0 ? last + 1 : 0;
}

// An operand whose `strides` are NULL stays in one place.
PORTABLE void loop_plan(Loop *loop, int ndim, const int64_t *shape, int operand_count, const int64_t *const *strides,
                        LoopOrder order) {
  loop->ndim = 0;
  loop->operand_count = operand_count;
  for (int d = ndim - 1; d >= 0; d--) {
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): `ndim` is never negative.
    if (shape[d] == 1) {
      continue;
    }
    LoopDim *dim = &loop->dims[loop->ndim];
    dim->size = shape[d];
    for (int k = 0; k < LOOP_MAX_OPERANDS; k++) {
      dim->stride[k] = k < operand_count && strides[k] ? strides[k][d] : 0;
    }
    int place = loop->ndim;
    while (order == LOOP_MEMORY_ORDER && place > 0 && loop_belongs_inside(dim, &loop->dims[place - 1], operand_count)) {
      place--;
    }
    loop_move_dim(loop, loop->ndim++, place);
  }
  loop_merge_dims(loop, operand_count);
  for (int d = loop->ndim; d < 2; d++) {
    LoopDim missing = {1, {0}};
    loop->dims[d] = missing;
  }
}

// The number of positions in the dimensions from `first_dim` outwards.
PORTABLE int64_t loop_count(const Loop *loop, int first_dim) {
  int64_t count = 1;
  for (int d = first_dim; d < loop->ndim; d++) {
    count *= loop->dims[d].size;
  }
  return count;
}

// Writes each operand's offset, in elements, at one of those positions.
PORTABLE void loop_offsets(const Loop *loop, int first_dim, int64_t position, int64_t *offsets) {
  for (int k = 0; k < LOOP_MAX_OPERANDS; k++) {
    offsets[k] = 0;
  }
  for (int d = first_dim; d < loop->ndim && position > 0; d++) {
    const LoopDim *dim = &loop->dims[d];
    int64_t outer = position < dim->size ? 0 : position / dim->size;
    for (int k = 0; k < loop->operand_count; k++) {
      offsets[k] += (position - outer * dim->size) * dim->stride[k];
    }
    position = outer;
  }
}

// Whether an integer lies in 1..limit.
PORTABLE bool index_is_within(int64_t index, int64_t limit) { return (uint64_t)index - 1 < (uint64_t)limit; }

#endif
