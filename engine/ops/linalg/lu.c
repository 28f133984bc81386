#include "ops/linalg/lu.h"

#include "ops/linalg/matrices.h"

static int64_t short_side(const Tensor *matrices) {
  return row_count(matrices) < column_count(matrices) ? row_count(matrices) : column_count(matrices);
}

static Factors factors_of_any_shape(Tensor *matrices) {
  require_factorable(matrices, "A");
  Factors factors = {column_major_copy(matrices, batch_shape(matrices)),
                     new_vectors(matrices, short_side(matrices), DTYPE_INT32), new_status(matrices)};
  if (matrices->numel) {
    linalg_kernels(matrices)->lu(batch_array(factors.lu, 2), batch_array(factors.pivots, 1),
                                 batch_array(factors.status, 0));
  }
  return factors;
}

Factors lu_factors(Tensor *matrices) {
  require_square(matrices, "A");
  return factors_of_any_shape(matrices);
}

// ---- The factors as matrices ----

enum { P, L, U };

// With the identity for its factors, the solver only exchanges rows.
static Tensor *permutation_of(Factors factors) {
  int64_t rows = row_count(factors.lu);
  Tensor *pivots = new_vectors(factors.lu, rows, DTYPE_INT32), *identity = identity_like(factors.lu, rows);
  if (pivots->numel) {
    run_copy(pivots, OP(arange, 1, rows, 1, DTYPE_INT32, pivots->device));
    run_copy(OP(narrow, pivots, -1, 0, short_side(factors.lu)), factors.pivots);
  }
  Tensor *identities = column_major_copy(identity, batch_shape(factors.lu));
  require_factorable(identities, "P");
  return OP(_lu_solve, identities, identity, identities, pivots, YES);
}

static Tensor *lu_forward(Call *call) {
  Factors factors = factors_of_any_shape(ARG(0));
  int64_t count = short_side(ARG(0));
  Tensor *ones = OP(eye, row_count(ARG(0)), count, ARG(0)->dtype, call->device);
  Tensor *results[] = {permutation_of(factors), OP(add, OP(tril, OP(narrow, factors.lu, -1, 0, count), -1), ones),
                       OP(triu, OP(narrow, factors.lu, -2, 0, count))};
  for (int r = P; r <= U; r++) {
    save(call, r, results[r]);
    add_result(call, value_from_tensor(results[r]));
  }
  return NULL;
}

static Tensor *first_of(Tensor *matrices, int dim, int64_t count) { return OP(narrow, matrices, dim, 0, count); }

static Tensor *rest_of(Tensor *matrices, int dim, int64_t count) {
  return OP(narrow, matrices, dim, count, matrices->shape[matrices->ndim + dim] - count);
}

// The square corner of P^T A is L1 U1. The rest is L2 U1 below it, or L1 U2 beside it.
static void lu_backward(const Backward *back) {
  Tensor *l = saved(back, L), *u = saved(back, U);
  int64_t count = row_count(u);
  Tensor *l_grad = back->grads[L] ? OP(tril, back->grads[L], -1) : OP(zeros_like, l);
  Tensor *u_grad = back->grads[U] ? OP(triu, back->grads[U]) : OP(zeros_like, u);
  Tensor *l1 = transposed(first_of(l, -2, count)), *u1 = first_of(u, -1, count);
  Tensor *l2_grad = rest_of(l_grad, -2, count), *u2_grad = rest_of(u_grad, -1, count);
  Tensor *below =
      OP(sub, OP(matmul, l1, first_of(l_grad, -2, count)), OP(matmul, u2_grad, transposed(rest_of(u, -1, count))));
  Tensor *above = OP(sub, OP(matmul, first_of(u_grad, -1, count), transposed(u1)),
                     OP(matmul, transposed(rest_of(l, -2, count)), l2_grad));
  Tensor *middle = OP(add, OP(tril, below, -1), OP(triu, above)), *grad = NULL;
  if (row_count(l) > count) {
    grad = divided_by_transposed(OP(cat, TENSORS(OP(_triangular_solve, l1, middle, YES, YES), l2_grad), -2), u1, true);
  } else {
    grad = OP(_triangular_solve, l1, OP(cat, TENSORS(divided_by_transposed(middle, u1, true), u2_grad), -1), YES, YES);
  }
  GIVE(back, 0, OP(matmul, OP(detach, saved(back, P)), grad));
}

OPERATOR(_lu, INTERNAL, "Tensor A", "P, which must be detached, L and U.", .forward = lu_forward,
         .backward = lu_backward);

static Tensor *lu_composite(Call *call) {
  Value results[DDP_MAX_RESULTS];
  Tensor *permutation = OP_RESULTS(results, _lu, ARG(0));
  add_result(call, results[L]);
  add_result(call, results[U]);
  return OP(detach, permutation);
}

OPERATOR(linalg_lu, DDP_AS_LINALG, "Tensor A",
         "A permutation P, a lower triangular L with ones on its diagonal, and an upper triangular U, with A = P L U.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = lu_composite, .split = split_matrices);
