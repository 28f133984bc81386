// Factorisations of matrices, as LAPACK defines them. Valid as C and as CUDA C++.
//
// Matrices are dense batches (B, M, N) of float32 or float64, each matrix column-major, with sizes that fit an int.
// Vectors are contiguous (B, N). Each call overwrites its first array. `status` is int32 (B) and starts as zeros; it
// becomes positive for a matrix that is singular, is not positive-definite, or did not converge.
#ifndef DDP_BACKEND_LINALG_H
#define DDP_BACKEND_LINALG_H

#include "kernels/array.h"

// Item `index` of a batch, or NULL without an array.
PORTABLE void *batch_item(const Array *batch, int64_t index) {
  return batch ? (char *)batch->data + index * batch->stride[0] * (int64_t)dtype_size(batch->dtype) : NULL;
}

typedef struct LinalgKernels {
  // getrf. `pivots` is int32 (B, min(M, N)), and counts from 1.
  void (*lu)(const Array *matrices, const Array *pivots, const Array *status);

  // getrs: solves for the right-hand `sides` (B, N, K).
  void (*lu_solve)(const Array *sides, const Array *factors, const Array *pivots, bool transpose);

  // trsm, from the left. A zero on the diagonal gives results that are not finite.
  void (*triangular_solve)(const Array *sides, const Array *triangles, bool is_upper, bool has_unit_diagonal);

  // potrf, of the lower triangle. The upper one then holds anything.
  void (*cholesky)(const Array *matrices, const Array *status);

  // geqrf and orgqr: R and the reflectors, with their `scales`; and from those the first N <= M columns of Q.
  void (*qr)(const Array *matrices, const Array *scales);
  void (*form_q)(const Array *reflectors, const Array *scales);

  // syevd, of the lower triangle, which is finite.
  void (*eigh)(const Array *matrices, const Array *values, const Array *status, bool wants_vectors);

  // gesdd or gesvd, of finite matrices with M >= N. `u` has N or M columns. It and `vh` may both be NULL.
  void (*svd)(const Array *matrices, const Array *values, const Array *u, const Array *vh, const Array *status);
} LinalgKernels;

#endif
