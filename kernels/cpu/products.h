// Portable matrix products.
#ifndef DDP_KERNELS_CPU_PRODUCTS_H
#define DDP_KERNELS_CPU_PRODUCTS_H

#include "kernels/array.h"

// output[b] = left[b] * right[b], or += with `accumulate`. All have three dimensions and one arithmetic type. The
// elements of an output row are adjacent; other strides are free.
void multiply_matrices(const Array *output, const Array *left, const Array *right, bool accumulate);

#endif
