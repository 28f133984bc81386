// The kernels of kernels/row_norm.h, for float32 and float64.
#ifndef DDP_KERNELS_CPU_NN_ROW_NORM_H
#define DDP_KERNELS_CPU_NN_ROW_NORM_H

#include "kernels/row_norm.h"

void row_norm_forward(const Array *output, const RowNorm *norm);

int64_t row_norm_scratch_bytes(const Array *input);
void row_norm_backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm, void *scratch);

#endif
