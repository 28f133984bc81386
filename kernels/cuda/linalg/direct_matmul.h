// Matrix multiplication without a library: for what cuBLAS refuses, and for matrices so small that calling it takes
// longer than multiplying them. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_LINALG_DIRECT_MATMUL_H
#define DDP_KERNELS_CUDA_LINALG_DIRECT_MATMUL_H

#include "kernels/array.h"

#ifdef __cplusplus
extern "C" {
#endif

// As MatmulKernels.multiply, for short sums. The output may be of the factors' arithmetic type.
void cuda_direct_matmul(const Array *output, const Array *left, const Array *right, const Array *bias);

#ifdef __cplusplus
}
#endif

#endif
