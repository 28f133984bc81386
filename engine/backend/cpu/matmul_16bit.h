// Products of 16-bit matrices by float32 arithmetic, without a float32 copy of the left matrix or of the output: both
// pass through the cache a band of rows at a time.
#ifndef DDP_BACKEND_CPU_MATMUL_16BIT_H
#define DDP_BACKEND_CPU_MATMUL_16BIT_H

#include "kernels/array.h"

// As MatmulKernels.multiply. Returns false, having done nothing, if the arrays are not 16-bit or do not suit bands.
bool matmul_16bit(const Array *output, const Array *left, const Array *right, const Array *bias);

#endif
