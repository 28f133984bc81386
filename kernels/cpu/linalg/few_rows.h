// A few rows by a layer's bfloat16 weight, as when text is generated. Reading the weight takes all the time, so it is
// not packed: each result is the dot product of two runs of memory.
#ifndef DDP_KERNELS_CPU_LINALG_FEW_ROWS_H
#define DDP_KERNELS_CPU_LINALG_FEW_ROWS_H

#include "kernels/array.h"

// For one product, of float32 or 16-bit `left`, and `right` with contiguous columns.
bool few_rows_suit(const Array *left, const Array *right);
int64_t few_rows_scratch_bytes(const Array *left);

// output = left * right + bias. `output` is contiguous, float32 or 16-bit, and `bias` may be NULL.
void matmul_few_rows(const Array *output, const Array *left, const Array *right, const float *bias, void *scratch);

#endif
