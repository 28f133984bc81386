// Matrix products for the module's other families.
#ifndef DDP_BACKEND_CUDA_MATMUL_H
#define DDP_BACKEND_CUDA_MATMUL_H

#include "kernels/array.h"

// Contiguous, in scratch memory.
Array cuda_new_matrices(DType dtype, int64_t batches, int64_t rows, int64_t columns);

// output = left * right, or output += left * right, of real factors as MatmulKernels.multiply takes them. The sum is
// not cut into chunks. The output is row-major with any strides, and may be of the factors' arithmetic type.
void cuda_multiply_into(const Array *output, const Array *left, const Array *right, bool adds);

#endif
