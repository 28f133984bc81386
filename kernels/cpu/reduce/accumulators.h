// The inner loops of reductions. They read float, double or int64_t, and keep totals in double or int64_t.
#ifndef DDP_KERNELS_CPU_REDUCE_ACCUMULATORS_H
#define DDP_KERNELS_CPU_REDUCE_ACCUMULATORS_H

#include "kernels/primitives.h"

typedef union Total {
  double real;
  int64_t integer;
} Total;

typedef struct Accumulator {
  Total neutral;

  // Accumulates a contiguous run, no longer than a chunk, into one total.
  void (*run)(Total *total, const void *data, int64_t count);

  // Accumulates each column into a total of its own. Rows are contiguous.
  void (*columns)(Total *totals, const void *data, int64_t rows, int64_t columns, int64_t row_stride);
} Accumulator;

// The ARG kinds accumulate as MAX and MIN do.
const Accumulator *accumulator_for(Reduction reduction, DType arithmetic);

#endif
