// The CPU's entries for the families of kernels behind network layers.
#ifndef DDP_BACKEND_CPU_LAYERS_H
#define DDP_BACKEND_CPU_LAYERS_H

#include "backend/batch_norm.h"
#include "backend/convolution.h"
#include "backend/cross_entropy.h"
#include "backend/matmul.h"
#include "backend/pooling.h"

extern const ProductKernels cpu_products;
extern const ConvolutionKernels cpu_convolution;
extern const PoolingKernels cpu_pooling;
extern const BatchNormKernels cpu_batch_norm;
extern const CrossEntropyKernels cpu_cross_entropy;
extern const struct SoftmaxKernels cpu_softmax;
extern const struct NormKernels cpu_norms;
extern const struct AttentionKernels cpu_attention;
extern const struct RecurrentKernels cpu_recurrent;

#endif
