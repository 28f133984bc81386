// Softmax and its logarithm. Valid as C and as CUDA C++.
//
// All arrays are contiguous, of one real dtype, and of shape (outer, length, inner). A row runs along `length`. One
// that holds a NaN or +infinity, or nothing but -infinity, becomes NaN.
#ifndef DDP_BACKEND_SOFTMAX_H
#define DDP_BACKEND_SOFTMAX_H

#include "kernels/array.h"

typedef struct SoftmaxKernels {
  void (*forward)(const Array *output, const Array *input, bool is_log);

  // input_grad = output * (grad - sum(grad * output)) or, with `is_log`, grad - exp(output) * sum(grad).
  void (*backward)(const Array *input_grad, const Array *grad, const Array *output, bool is_log);
} SoftmaxKernels;

#endif
