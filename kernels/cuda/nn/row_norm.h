// The norms of kernels/row_norm.h on a GPU. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_ROW_NORM_H
#define DDP_KERNELS_CUDA_NN_ROW_NORM_H

#include "kernels/row_norm.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_row_norm_forward(const Array *output, const RowNorm *norm);
void cuda_row_norm_backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm);

#ifdef __cplusplus
}
#endif

#endif
