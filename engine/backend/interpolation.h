// Weighted sums of a few places along one dimension, which is how signals and images are resized.
#ifndef DDP_BACKEND_INTERPOLATION_H
#define DDP_BACKEND_INTERPOLATION_H

#include "kernels/array.h"

// All arrays are contiguous. The first two are (outer, length, inner), of an arithmetic real type. `weights` has that
// type too, and it and the int64 `indices`, which count from 1, are (output length, taps).
typedef struct InterpolationKernels {
  // output[o][i] = sum over t of weights[i][t] * input[o][indices[i][t] - 1]
  void (*forward)(const Array *output, const Array *input, const Array *indices, const Array *weights);

  // Its transpose, which writes all of `input`.
  void (*backward)(const Array *input, const Array *output, const Array *indices, const Array *weights);
} InterpolationKernels;

#endif
