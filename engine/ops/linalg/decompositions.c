// The Cholesky, QR, eigenvalue and singular value decompositions.
#include "ops/linalg/matrices.h"

static Tensor *product_of_three(Tensor *first, Tensor *second, Tensor *third) {
  return OP(matmul, OP(matmul, first, second), third);
}

// Terms of a gradient are NULL where no gradient reached a result.
static Tensor *sum_of(Tensor *first, Tensor *second) {
  return first && second ? OP(add, first, second) : first ? first : second;
}

static Tensor *less_transposed(Tensor *matrices) { return OP(sub, matrices, transposed(matrices)); }

// ---- Cholesky ----

static Tensor *cholesky_forward(Call *call) {
  Tensor *factor = column_major_copy(ARG(0), batch_shape(ARG(0))), *status = new_status(factor);
  if (factor->numel) {
    linalg_kernels(factor)->cholesky(batch_array(factor, 2), batch_array(status, 0));
  }
  // Not every LAPACK notices a NaN.
  Tensor *is_positive = OP(all, OP(gt, diagonals(factor), 0), -1);
  require_of_each(OP(logical_and, OP(eq, status, 0), is_positive), ARG(0), "is not positive-definite");
  factor = OP(tril, factor);
  save(call, 0, factor);
  return factor;
}

// The input is taken to be symmetric, and so its gradient is.
static void cholesky_backward(const Backward *back) {
  Tensor *upper = transposed(saved(back, 0));
  Tensor *middle = OP(mul, mirrored_lower(OP(matmul, upper, back->grad)), 0.5);
  GIVE(back, 0, divided_by_transposed(OP(_triangular_solve, upper, middle, YES), upper, true));
}

OPERATOR(_cholesky, INTERNAL, "Tensor A", "The lower Cholesky factor.", .forward = cholesky_forward,
         .backward = cholesky_backward, .split = split_checked_matrices);

static Tensor *cholesky_composite(Call *call) {
  require_square(ARG(0), "A");
  require_factorable(ARG(0), "A");
  return call->args[1].integer ? transposed(OP(_cholesky, transposed(ARG(0)))) : OP(_cholesky, ARG(0));
}

OPERATOR(linalg_cholesky, DDP_AS_LINALG, "Tensor A, Bool upper = false",
         "The lower triangular L with A = L L^T, or its transpose, for a symmetric positive-definite A.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = cholesky_composite, .split = split_decomposes);

// ---- QR ----

enum { Q, R };

static Tensor *qr_forward(Call *call) {
  int64_t rows = row_count(ARG(0)), columns = column_count(ARG(0)), least = rows < columns ? rows : columns;
  int64_t kept = call->args[1].integer ? rows : least;
  Tensor *packed = column_major_copy(ARG(0), batch_shape(ARG(0))),
         *q = new_matrices(batch_shape(packed), rows, kept, packed);
  if (packed->numel) {
    const Array *scales = batch_array(new_vectors(packed, least, packed->dtype), 1);
    require_factorable(q, "Q");
    linalg_kernels(packed)->qr(batch_array(packed, 2), scales);
    run_copy(OP(narrow, q, -1, 0, least), OP(narrow, packed, -1, 0, least));
    linalg_kernels(packed)->form_q(batch_array(q, 2), scales);
  } else if (q->numel) {
    run_copy(q, identity_like(q, rows));
  }
  Tensor *r = OP(triu, OP(narrow, packed, -2, 0, kept));
  save(call, Q, q);
  save(call, R, r);
  add_result(call, value_from_tensor(r));
  return q;
}

static void qr_backward(const Backward *back) {
  Tensor *q = saved(back, Q), *r = saved(back, R);
  int64_t rows = row_count(q), columns = column_count(r);
  REQUIRE(column_count(q) <= columns,
          "the complete Q of a tall matrix is not unique, so qr has no gradient; use the mode \"reduced\"");
  Tensor *q_grad = back->grads[Q] ? back->grads[Q] : OP(zeros_like, q);
  Tensor *r_grad = back->grads[R] ? back->grads[R] : OP(zeros_like, r);
  Tensor *middle = OP(sub, OP(matmul, r_grad, transposed(r)), OP(matmul, transposed(q), q_grad));
  if (rows >= columns) {
    Tensor *sides = OP(add, OP(matmul, q, mirrored_lower(transposed(middle))), q_grad);
    GIVE(back, 0, divided_by_transposed(sides, r, true));
    return;
  }
  // The first columns of a wide matrix decide Q.
  Tensor *sides = OP(matmul, q, OP(tril, less_transposed(transposed(middle))));
  Tensor *through_q = divided_by_transposed(sides, OP(narrow, r, -1, 0, rows), true);
  Tensor *padded = OP(cat, TENSORS(through_q, OP(zeros_like, OP(narrow, r, -1, rows, columns - rows))), -1);
  GIVE(back, 0, OP(add, padded, OP(matmul, q, r_grad)));
}

OPERATOR(_qr, INTERNAL, "Tensor A, Bool is_complete", "Q and R.", .forward = qr_forward, .backward = qr_backward,
         .split = split_matrices);

static Tensor *qr_composite(Call *call) {
  enum { REDUCED, COMPLETE, ONLY_R };
  require_factorable(ARG(0), "A");
  Value results[DDP_MAX_RESULTS];
  Tensor *q = OP_RESULTS(results, _qr, ARG(0), (bool)(call->args[1].integer == COMPLETE));
  add_result(call, results[R]);
  return call->args[1].integer == ONLY_R ? tensor_empty(INTS(0), q->dtype, q->device) : q;
}

OPERATOR(linalg_qr, DDP_AS_LINALG, "Tensor A, {reduced|complete|r} mode = \"reduced\"",
         "Q, with orthonormal columns, and the upper triangular R, with A = Q R. The mode \"r\" gives an empty Q.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = qr_composite, .split = split_decomposes);

// ---- What the two iterative decompositions share ----

typedef struct Iteration {
  Tensor *matrices, *status, *is_finite;
} Iteration;

// Given a NaN, LAPACK may loop for ever or end the process. So it gets zeros, and the failure is reported afterwards.
static Iteration start_iteration(Tensor *input) {
  Tensor *is_finite = OP(all, OP(all, OP(isfinite, input), -1), -1);
  Tensor *matrices = column_major_copy(OP(where, per_matrix(is_finite), input, 0), batch_shape(input));
  return (Iteration){matrices, new_status(input), is_finite};
}

static void require_converged(Iteration iteration, const Tensor *input) {
  require_of_each(OP(logical_and, iteration.is_finite, OP(eq, iteration.status, 0)), input,
                  "holds a NaN or an infinity, or its decomposition did not converge");
}

static bool wants_history(const Tensor *tensor) { return tensor->requires_grad && modes.grad_enabled; }

// values[j] - values[i], and 1 on the diagonal, where what it divides is 0.
static Tensor *gaps_between(Tensor *values) {
  Tensor *gaps = OP(sub, OP(unsqueeze, values, -2), OP(unsqueeze, values, -1));
  return OP(add, gaps, identity_like(gaps, row_count(gaps)));
}

// ---- Eigenvalues of symmetric matrices ----

enum { EIGENVALUES, EIGENVECTORS };

static Tensor *eigh_forward(Call *call) {
  bool wants_vectors = call->args[1].integer;
  Iteration iteration = start_iteration(OP(tril, ARG(0)));
  Tensor *vectors = iteration.matrices, *values = new_vectors(vectors, row_count(vectors), vectors->dtype);
  if (vectors->numel) {
    linalg_kernels(vectors)->eigh(batch_array(vectors, 2), batch_array(values, 1), batch_array(iteration.status, 0),
                                  wants_vectors);
  }
  require_converged(iteration, ARG(0));
  if (wants_vectors) {
    save(call, EIGENVALUES, values);
    save(call, EIGENVECTORS, vectors);
    add_result(call, value_from_tensor(vectors));
  }
  return values;
}

static void eigh_backward(const Backward *back) {
  Tensor *vectors = saved(back, EIGENVECTORS), *middle = NULL;
  if (back->grads[EIGENVECTORS]) {
    Tensor *turns = less_transposed(OP(matmul, transposed(vectors), back->grads[EIGENVECTORS]));
    middle = OP(div, OP(mul, turns, 0.5), gaps_between(saved(back, EIGENVALUES)));
  }
  middle = sum_of(middle, back->grads[EIGENVALUES] ? OP(diag_embed, back->grads[EIGENVALUES]) : NULL);
  GIVE(back, 0, middle ? product_of_three(vectors, middle, transposed(vectors)) : NULL);
}

OPERATOR(_eigh, INTERNAL, "Tensor A, Bool wants_vectors",
         "The eigenvalues and, which their gradient needs, the vectors.", .forward = eigh_forward,
         .backward = eigh_backward, .split = split_checked_matrices);

static Tensor *eigenvalues_of(const Call *call, bool wants_vectors, Value *results) {
  require_square(ARG(0), "A");
  require_factorable(ARG(0), "A");
  return OP_RESULTS(results, _eigh, call->args[1].integer ? transposed(ARG(0)) : ARG(0), wants_vectors);
}

static Tensor *eigh_composite(Call *call) {
  Value results[DDP_MAX_RESULTS];
  Tensor *values = eigenvalues_of(call, true, results);
  add_result(call, results[EIGENVECTORS]);
  return values;
}

static Tensor *eigvalsh_composite(Call *call) { return eigenvalues_of(call, wants_history(ARG(0)), NULL); }

OPERATOR(
    linalg_eigh, DDP_AS_LINALG, "Tensor A, {L|U} UPLO = \"L\"",
    "The ascending eigenvalues of a symmetric matrix, of which it reads one triangle, and the eigenvectors as columns.",
    .flags = OP_AUTOCAST_FLOAT32, .composite = eigh_composite, .split = split_decomposes);
OPERATOR(linalg_eigvalsh, DDP_AS_LINALG, "Tensor A, {L|U} UPLO = \"L\"", "The eigenvalues alone.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = eigvalsh_composite, .split = split_decomposes);

// ---- Singular values ----

enum { S, U, VH };

static Tensor *svd_forward(Call *call) {
  int64_t rows = row_count(ARG(0)), columns = column_count(ARG(0));
  Iteration iteration = start_iteration(ARG(0));
  Tensor *matrices = iteration.matrices, *values = new_vectors(matrices, columns, matrices->dtype), *u = NULL,
         *vh = NULL;
  if (call->args[1].integer) {
    u = new_matrices(batch_shape(matrices), rows, call->args[2].integer ? rows : columns, matrices);
    vh = new_matrices(batch_shape(matrices), columns, columns, matrices);
    require_factorable(u, "U");
    save(call, S, values);
    save(call, U, u);
    save(call, VH, vh);
    add_result(call, value_from_tensor(u));
    add_result(call, value_from_tensor(vh));
  }
  if (matrices->numel) {
    linalg_kernels(matrices)->svd(batch_array(matrices, 2), batch_array(values, 1), batch_array(u, 2),
                                  batch_array(vh, 2), batch_array(iteration.status, 0));
  } else if (u && u->numel) {
    run_copy(u, identity_like(u, rows));
  }
  require_converged(iteration, ARG(0));
  return values;
}

// The columns of a full U beyond the singular values are not unique, and pass no gradient on.
static void svd_backward(const Backward *back) {
  Tensor *values = saved(back, S), *vh = saved(back, VH), *middle = NULL, *outside = NULL;
  int64_t count = row_count(vh);
  Tensor *u = OP(narrow, saved(back, U), -1, 0, count);
  if (back->grads[U]) {
    Tensor *u_grad = OP(narrow, back->grads[U], -1, 0, count), *inside = OP(matmul, transposed(u), u_grad);
    Tensor *by_column = OP(unsqueeze, values, -2);
    middle = OP(mul, less_transposed(inside), by_column);
    outside = row_count(u) > count ? OP(div, OP(sub, u_grad, OP(matmul, u, inside)), by_column) : NULL;
  }
  if (back->grads[VH]) {
    Tensor *inside = OP(matmul, vh, transposed(back->grads[VH]));
    middle = sum_of(middle, OP(mul, less_transposed(inside), OP(unsqueeze, values, -1)));
  }
  middle = middle ? OP(div, middle, gaps_between(OP(square, values))) : NULL;
  middle = sum_of(middle, back->grads[S] ? OP(diag_embed, back->grads[S]) : NULL);
  GIVE(back, 0, middle ? OP(matmul, sum_of(OP(matmul, u, middle), outside), vh) : NULL);
}

OPERATOR(_svd, INTERNAL, "Tensor A, Bool wants_vectors, Bool is_full = false",
         "S and, which its gradient needs, U and Vh, of matrices that are not wide.", .forward = svd_forward,
         .backward = svd_backward, .split = split_checked_matrices);

static bool is_wide(const Tensor *matrices) { return row_count(matrices) < column_count(matrices); }

static Tensor *svd_composite(Call *call) {
  require_factorable(ARG(0), "A");
  bool turns = is_wide(ARG(0));
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, _svd, turns ? transposed(ARG(0)) : ARG(0), YES, call->args[1]);
  add_result(call, results[S]);
  add_result(call, turns ? value_from_tensor(transposed(results[U].tensor)) : results[VH]);
  return turns ? transposed(results[VH].tensor) : results[U].tensor;
}

static Tensor *svdvals_composite(Call *call) {
  require_factorable(ARG(0), "A");
  return OP(_svd, is_wide(ARG(0)) ? transposed(ARG(0)) : ARG(0), wants_history(ARG(0)));
}

OPERATOR(linalg_svd, DDP_AS_LINALG, "Tensor A, Bool full_matrices = true",
         "U, the descending singular values S, and Vh, with A = U diag(S) Vh.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = svd_composite, .split = split_decomposes);
OPERATOR(linalg_svdvals, DDP_AS_LINALG, "Tensor A", "The singular values alone.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = svdvals_composite, .split = split_decomposes);
