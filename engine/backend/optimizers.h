// The optimisers' kernels. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_OPTIMIZERS_H
#define DDP_BACKEND_OPTIMIZERS_H

#include "kernels/math/optimizers.h"

typedef struct OptimizerKernels {
  // Updates a list of parameters of one real dtype, and their state, in one pass. The list is host memory that lasts
  // for the call. It must not fail for lack of memory, since other lists may have been updated before it.
  void (*step)(const OptimizerSettings *settings, DType dtype, const OptimizerItem *items, int count);
} OptimizerKernels;

#endif
