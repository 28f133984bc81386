// The loss of kernels/cross_entropy.h on a GPU. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_LOSS_CROSS_ENTROPY_H
#define DDP_KERNELS_CUDA_LOSS_CROSS_ENTROPY_H

#include "kernels/cross_entropy.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_cross_entropy_forward(const Array *losses, const CrossEntropy *loss);
void cuda_cross_entropy_backward(const Array *scores_grad, const Array *grad, const CrossEntropy *loss);

#ifdef __cplusplus
}
#endif

#endif
