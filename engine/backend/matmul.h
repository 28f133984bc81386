// Matrix products. Valid as C and as CUDA C++.
#ifndef DDP_BACKEND_MATMUL_H
#define DDP_BACKEND_MATMUL_H

#include "kernels/array.h"

// Whether the matrices in the last two dimensions are rows that do not overlap, each of adjacent elements.
PORTABLE bool matrix_is_row_major(const Array *matrix) {
  int row = matrix->ndim - 2, column = matrix->ndim - 1;
  return (matrix->shape[column] == 1 || matrix->stride[column] == 1) &&
         (matrix->shape[row] == 1 || matrix->stride[row] >= matrix->shape[column]);
}

PORTABLE bool matrix_is_column_major(const Array *matrix) {
  int row = matrix->ndim - 2, column = matrix->ndim - 1;
  return (matrix->shape[row] == 1 || matrix->stride[row] == 1) &&
         (matrix->shape[column] == 1 || matrix->stride[column] >= matrix->shape[row]);
}

// The "leading dimension" of BLAS, for a matrix that is row-major or else column-major.
PORTABLE int64_t matrix_leading_dimension(const Array *matrix) {
  int outer = matrix->ndim - (matrix_is_row_major(matrix) ? 2 : 1), inner = 2 * matrix->ndim - 3 - outer;
  return matrix->shape[outer] == 1 ? matrix->shape[inner] : matrix->stride[outer];
}

typedef struct MatmulKernels {
  // output[b] = left[b] * right[b] + bias, of shapes (B, M, N), (B, M, K), (B, K, N) and (N).
  //
  // All have one dtype, which is not bool; sums are accumulated in its arithmetic type, and long ones in
  // chunks (chunked_sums.h). `output` and `bias` are
  // contiguous, and `bias` may be NULL. `left` and `right` are each row-major or column-major, with any batch stride,
  // 0 included. On the CPU, `output` may be float32 though the factors are bfloat16, and `right` alone may be 16-bit.
  void (*multiply)(const Array *output, const Array *left, const Array *right, const Array *bias);

  // Optional. One product in an arithmetic type, and in `sums` (M) the sum of each row of a column-major `left`.
  void (*multiply_and_sum)(const Array *output, const Array *sums, const Array *left, const Array *right);
} MatmulKernels;

#endif
