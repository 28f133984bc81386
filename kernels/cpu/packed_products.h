// Products of a few rows with one matrix, again and again, as in the steps of a recurrent layer. A library would
// rearrange the matrix for each product, which takes about as long as the product.
#ifndef DDP_KERNELS_CPU_PACKED_PRODUCTS_H
#define DDP_KERNELS_CPU_PACKED_PRODUCTS_H

#include "kernels/array.h"

// A float32 or float64 (depth, columns) matrix, as narrow panels of columns.
typedef struct PackedMatrix {
  void *panels;
  DType dtype;
  int64_t depth, columns;
  bool runs_backwards; // Products take turns in this, so that each starts with the panels that the cache still holds.
} PackedMatrix;

// `matrix` is (1, depth, columns), with any strides.
int64_t packed_matrix_bytes(const Array *matrix);
PackedMatrix pack_matrix(void *memory, const Array *matrix);

// output = left * right, or += with `accumulate`, where `output` and `left` are contiguous and have `rows` rows.
void multiply_packed(void *output, const void *left, int64_t rows, PackedMatrix *right, bool accumulate);

#endif
