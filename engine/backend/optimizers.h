// The optimisers' kernels. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_OPTIMIZERS_H
#define DDP_BACKEND_OPTIMIZERS_H

#include "kernels/math/optimizers.h"

typedef struct OptimizerKernels {
  // Updates a list of parameters of one real dtype, and their state, in one pass. The list is host memory that lasts
  // for the call. It must not fail for lack of memory, since other lists may have been updated before it.
  void (*step)(const OptimizerSettings *settings, DType dtype, const OptimizerItem *items, int count);

  // Clipping by the 2-norm, for a device on which each launch costs; both may be NULL. `total` and `factor` point to
  // device memory, and the factor is of the dtype's arithmetic type.
  void (*sum_squares)(double *total, DType dtype, const GradientSpan *gradients, int count);
  void (*scale)(const void *factor, DType dtype, const GradientSpan *gradients, int count);
} OptimizerKernels;

#endif
