// The kernel call that the reductions share.
#ifndef DDP_OPS_REDUCE_REDUCTIONS_H
#define DDP_OPS_REDUCE_REDUCTIONS_H

#include "ops/reduce/arguments.h"

// Runs the kernel, unrecorded. `scale` multiplies a real sum.
Tensor *reduce(Reduction kind, Tensor *input, DimSet set, bool keepdim, DType dtype, double scale);

#endif
