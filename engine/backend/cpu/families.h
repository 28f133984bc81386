// The CPU's entries for the back-end table's families of kernels.
#ifndef DDP_BACKEND_CPU_FAMILIES_H
#define DDP_BACKEND_CPU_FAMILIES_H

#include "backend/batch_norm.h"
#include "backend/convolution.h"
#include "backend/cross_entropy.h"
#include "backend/matmul.h"
#include "backend/pooling.h"

extern const MatmulKernels cpu_matmul_kernels;
extern const struct LinalgKernels cpu_linalg;
extern const ConvolutionKernels cpu_convolution;
extern const PoolingKernels cpu_pooling;
extern const BatchNormKernels cpu_batch_norm;
extern const CrossEntropyKernels cpu_cross_entropy;
extern const struct SoftmaxKernels cpu_softmax;
extern const struct NormKernels cpu_norms;
extern const struct AttentionKernels cpu_attention;
extern const struct RecurrentKernels cpu_recurrent;
extern const struct FusionKernels cpu_fusion;

#endif
