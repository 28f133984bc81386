// What the operators on batches of matrices share. The matrices are the last two dimensions of a tensor.
#ifndef DDP_OPS_LINALG_MATRICES_H
#define DDP_OPS_LINALG_MATRICES_H

#include <float.h>

#include "backend/linalg.h"
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

// ---- Shapes ----

// Both are the sizes that the script sees.
static inline int64_t row_count(const Tensor *matrices) { return seen_shape(matrices).at[matrices->ndim - 2]; }
static inline int64_t column_count(const Tensor *matrices) { return seen_shape(matrices).at[matrices->ndim - 1]; }

static inline Ints batch_shape(const Tensor *matrices) { return (Ints){matrices->shape, matrices->ndim - 2}; }

// Whether the right-hand sides of systems with these matrices are vectors, by PyTorch's rule.
static inline bool are_vectors(const Tensor *sides, const Tensor *matrices) {
  return sides->ndim == 1 || ints_equal(seen_shape(sides), (Ints){seen_shape(matrices).at, matrices->ndim - 1});
}

// ---- Checks ----

void require_matrices(const Tensor *tensor, const char *argument);
void require_square(const Tensor *tensor, const char *argument);

// Matrices of a dtype and a size that LAPACK takes.
void require_factorable(const Tensor *tensor, const char *argument);

// Raises "matrix 3 of 8 `problem`" where `holds`, which has the batch's shape, is false. A GPU reports it later, as it
// does a bad index. If `matrices` is a share, it is a collective: all ranks raise, with the place in the whole batch.
void require_of_each(Tensor *holds, const Tensor *matrices, const char *problem);

// ---- For the back end; none of this records history ----

static inline const LinalgKernels *linalg_kernels(const Tensor *tensor) { return backend_for(tensor->device)->linalg; }

// Uninitialised, column-major, and with the dtype and the device of `model`.
Tensor *new_matrices(Ints batch, int64_t rows, int64_t columns, const Tensor *model);

// A copy in that layout, which is broadcast to `batch`. The second makes none if it need not.
Tensor *column_major_copy(Tensor *matrices, Ints batch);
Tensor *as_column_major(Tensor *matrices, Ints batch);

// A vector, or a status, for each of the matrices.
Tensor *new_vectors(const Tensor *matrices, int64_t length, DType dtype);
Tensor *new_status(const Tensor *matrices);

// A dense tensor with all but its last `item_dims` dimensions joined, in memory of the pool's. It accepts NULL.
const Array *batch_array(const Tensor *tensor, int item_dims);

// ---- For formulas ----

static inline Tensor *transposed(Tensor *matrices) { return OP(transpose, matrices, -2, -1); }
static inline Tensor *diagonals(Tensor *matrices) { return OP(diagonal, matrices, 0, -2, -1); }

// Numbers of the batch's shape, so that they broadcast against its matrices.
static inline Tensor *per_matrix(Tensor *numbers) { return OP(unsqueeze, OP(unsqueeze, numbers, -1), -1); }

static inline Tensor *identity_like(const Tensor *model, int64_t size) {
  return OP(eye, size, size, model->dtype, model->device);
}

// The symmetric matrices that have these lower triangles.
static inline Tensor *mirrored_lower(Tensor *matrices) {
  return OP(add, OP(tril, matrices), transposed(OP(tril, matrices, -1)));
}

// Solves X T^T = B.
static inline Tensor *divided_by_transposed(Tensor *sides, Tensor *triangles, bool is_upper) {
  return transposed(OP(_triangular_solve, triangles, transposed(sides), is_upper));
}

static inline double epsilon_of(DType dtype) { return dtype == DTYPE_FLOAT64 ? DBL_EPSILON : FLT_EPSILON; }

// ---- Split rules ----

// The matrices of the first argument are independent. The second rule is for operators that call require_of_each.
bool split_matrices(Call *call);
bool split_checked_matrices(Call *call);

#endif
