// Matrix products for the CPU's other kernels to build on.
#ifndef DDP_BACKEND_CPU_MATMUL_H
#define DDP_BACKEND_CPU_MATMUL_H

#include "kernels/array.h"

// output[b] = left[b] * right[b], or += with `accumulate`. As backend/matmul.h, except that the dtype is an
// arithmetic type, and that `output` need only be row-major.
void cpu_matmul(const Array *output, const Array *left, const Array *right, bool accumulate);

// As MatmulKernels.multiply_and_sum.
void cpu_matmul_and_row_sums(const Array *output, const Array *sums, const Array *left, const Array *right);

#endif
