// Reads the equation of einsum, such as "...ij,...jk->...ik", into one label for each dimension.
#ifndef DDP_OPS_LINALG_EINSUM_EQUATION_H
#define DDP_OPS_LINALG_EINSUM_EQUATION_H

#include "kernels/array.h"

// The labels are A to Z, a to z, and then the dimensions that an ellipsis stands for, of which the last has the last
// label. So ellipses line up from their ends, as broadcast shapes do.
enum { LETTER_COUNT = 52, LABEL_COUNT = LETTER_COUNT + MAX_DIMS };

typedef uint64_t LabelSet;

typedef struct Subscripts {
  int count;
  int labels[MAX_DIMS];
} Subscripts;

typedef struct Equation {
  Subscripts *operands; // In memory of the pool's.
  Subscripts output;    // No label twice, and none that the operands lack.
} Equation;

// Fails unless the text fits `count` operands with these numbers of dimensions.
Equation equation_parse(const char *text, const int *ndims, int count);

// For messages: "subscript i".
const char *label_text(int label);

static inline LabelSet label_bit(int label) { return (LabelSet)1 << label; }

static inline LabelSet labels_in(const Subscripts *subscripts) {
  LabelSet set = 0;
  for (int d = 0; d < subscripts->count; d++) {
    set |= label_bit(subscripts->labels[d]);
  }
  return set;
}

#endif
