// The loss of rows of class scores against their labels. Valid as C and as CUDA C++.
//
// With p the log-probabilities of a row, y its label and w the classes' weights, the row's loss is
//
//   -(1 - smoothing) * w[y] * p[y] - smoothing / C * sum(w * p)
//
// A row whose label is `ignored`, or is not in 1..C, has a loss and a gradient of exactly 0.
#ifndef DDP_KERNELS_CROSS_ENTROPY_H
#define DDP_KERNELS_CROSS_ENTROPY_H

#include "kernels/array.h"

// All arrays are contiguous.
typedef struct CrossEntropy {
  const Array *scores; // (N, C), real.
  const Array *labels; // (N), int64.
  const Array *weight; // (C), of the scores' arithmetic type; NULL for ones.
  // (N, 2), of the arithmetic type: each row's maximum m, and log(sum(exp(scores - m))). They are kept apart because a
  // large m would absorb the other. NULL if the scores are log-probabilities already.
  const Array *normalizers;
  int64_t ignored;
  double smoothing;
} CrossEntropy;

PORTABLE bool label_counts(int64_t label, int64_t ignored, int64_t classes) {
  return label != ignored && label >= 1 && label <= classes;
}

#endif
