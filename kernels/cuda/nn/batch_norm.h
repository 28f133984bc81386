// The entries of BatchNormKernels on a GPU. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_BATCH_NORM_H
#define DDP_KERNELS_CUDA_NN_BATCH_NORM_H

#include "kernels/batch_norm.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_batch_norm_moments(const Array *mean, const Array *variance, const Array *input);
void cuda_batch_norm_normalize(const Array *output, const Normalization *normalization);
void cuda_batch_norm_parameter_gradients(const Array *weight_grad, const Array *bias_grad, const Array *grad,
                                         const Normalization *normalization);
void cuda_batch_norm_input_gradient(const Array *input_grad, const Array *grad, const Array *weight_grad,
                                    const Array *bias_grad, double share, const Normalization *normalization);

#ifdef __cplusplus
}
#endif

#endif
