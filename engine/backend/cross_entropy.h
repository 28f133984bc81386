// Cross entropy and negative log-likelihood with class labels. Valid as C and as CUDA C++.
//
// kernels/cross_entropy.h has the formula. `losses` and `grad` are (N), contiguous, and of the scores' arithmetic type.
#ifndef DDP_BACKEND_CROSS_ENTROPY_H
#define DDP_BACKEND_CROSS_ENTROPY_H

#include "kernels/cross_entropy.h"

typedef struct CrossEntropyKernels {
  // Writes `losses` and the normalizers.
  void (*forward)(const Array *losses, const CrossEntropy *loss);

  // Reads the normalizers. `scores_grad` has the dtype and layout of the scores, and may be their memory.
  void (*backward)(const Array *scores_grad, const Array *grad, const CrossEntropy *loss);
} CrossEntropyKernels;

#endif
