// The norm of kernels/row_norm.h for images that have their channels last, in float32 or float64. It always centers.
#ifndef DDP_KERNELS_CPU_NN_GROUP_NORM_H
#define DDP_KERNELS_CPU_NN_GROUP_NORM_H

#include "kernels/row_norm.h"

int64_t group_norm_scratch_bytes(const Array *input);
void group_norm_forward(const Array *output, const RowNorm *norm, void *scratch);
void group_norm_backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm, void *scratch);

#endif
