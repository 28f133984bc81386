// Multiplies uint8 and int32 matrices by int64 arithmetic, a block at a time: whole copies would be up to eight times
// their size.
#ifndef DDP_BACKEND_CPU_MATMUL_INTEGERS_H
#define DDP_BACKEND_CPU_MATMUL_INTEGERS_H

#include "kernels/array.h"

// As MatmulKernels.multiply. Returns false, having done nothing, for other dtypes.
bool matmul_narrow_integers(const Array *output, const Array *left, const Array *right, const Array *bias);

#endif
