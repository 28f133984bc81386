// The CUDA module's families of kernels, and its way back to the engine. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_CUDA_FAMILIES_H
#define DDP_BACKEND_CUDA_FAMILIES_H

#include "backend/module.h"
#include "kernels/cuda/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const ModuleHost *cuda_host;

// Whoever makes the host wait for a GPU counts it here.
extern ModuleStats cuda_stats;

// A GPU that has been selected before. Unlike `cuda_gpu`, this may be used on any thread.
const Gpu *cuda_gpu_at(Device device);

extern const struct MatmulKernels cuda_matmul_kernels;
extern const struct ConvolutionKernels cuda_convolution;
extern const struct PoolingKernels cuda_pooling;
extern const struct BatchNormKernels cuda_batch_norm;
extern const struct CrossEntropyKernels cuda_cross_entropy;
extern const struct SoftmaxKernels cuda_softmax;
extern const struct NormKernels cuda_norms;
extern const struct AttentionKernels cuda_attention;
extern const struct RecurrentKernels cuda_recurrent;
extern const struct ReplicaKernels cuda_replicas;
extern const struct CollectiveKernels cuda_collectives;

#ifdef __cplusplus
}
#endif

#endif
