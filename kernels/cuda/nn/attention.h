// The attention of kernels/attention.h on a GPU. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_ATTENTION_H
#define DDP_KERNELS_CUDA_NN_ATTENTION_H

#include "kernels/attention.h"

#ifdef __cplusplus
extern "C" {
#endif

bool cuda_attention_accepts(DType dtype, int64_t width);
void cuda_attention_forward(const Attention *attention);
void cuda_attention_backward(const AttentionGradients *gradients, const Attention *attention);

#ifdef __cplusplus
}
#endif

#endif
