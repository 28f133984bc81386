// The entries of PoolingKernels on a GPU. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_NN_POOLING_H
#define DDP_KERNELS_CUDA_NN_POOLING_H

#include "kernels/window.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_pool_max(const Array *pooled, const Array *indices, const Array *image, const Window *window);
void cuda_pool_max_gather(const Array *pooled, const Array *indices, const Array *image, const Window *window);
void cuda_pool_max_backward(const Array *image, const Array *indices, const Array *pooled, const Window *window);
void cuda_pool_average(const Array *pooled, const Array *image, const AveragePooling *average);
void cuda_pool_average_backward(const Array *image, const Array *pooled, const AveragePooling *average);

#ifdef __cplusplus
}
#endif

#endif
