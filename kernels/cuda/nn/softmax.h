// The entries of SoftmaxKernels on a GPU. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_SOFTMAX_H
#define DDP_KERNELS_CUDA_NN_SOFTMAX_H

#include "kernels/array.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_softmax_forward(const Array *output, const Array *input, bool is_log);
void cuda_softmax_backward(const Array *input_grad, const Array *grad, const Array *output, bool is_log);

#ifdef __cplusplus
}
#endif

#endif
