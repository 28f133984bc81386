// Weighted sums of a few places along one dimension, which is how signals and images are resized.
#ifndef DDP_BACKEND_INTERPOLATION_H
#define DDP_BACKEND_INTERPOLATION_H

#include "kernels/array.h"

// All arrays are contiguous. The first two are (outer, length, inner), of an arithmetic real type. `weights` has that
// type too, and it and the int64 `positions`, which count from 1, are (blended length, taps).
typedef struct InterpolationKernels {
  // blended[o][i] = sum over t of weights[i][t] * source[o][positions[i][t] - 1]
  void (*forward)(const Array *blended, const Array *source, const Array *positions, const Array *weights);

  // Its transpose, which writes all of `source`.
  void (*backward)(const Array *source, const Array *blended, const Array *positions, const Array *weights);
} InterpolationKernels;

#endif
