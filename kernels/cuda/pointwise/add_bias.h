// The bias of a library call that cannot add one itself. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_POINTWISE_ADD_BIAS_H
#define DDP_KERNELS_CUDA_POINTWISE_ADD_BIAS_H

#include "kernels/array.h"

#ifdef __cplusplus
extern "C" {
#endif

// Adds `bias` (C) to each run of C elements in the dense `output`.
void cuda_add_bias(const Array *output, const Array *bias);

#ifdef __cplusplus
}
#endif

#endif
