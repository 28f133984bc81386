// Determinants, from the LU factors.
#include <math.h>

#include "ops/linalg/lu.h"
#include "ops/linalg/matrices.h"

enum { OF_MATRIX, OF_LU, OF_PIVOTS };

// The diagonal of U, negated at each exchange of rows. Its product is the determinant.
static Tensor *signed_diagonal(Call *call) {
  Tensor *pivots = ARG(OF_PIVOTS), *diagonal = diagonals(ARG(OF_LU));
  for (int arg = OF_MATRIX; arg <= OF_PIVOTS; arg++) {
    save(call, arg, ARG(arg));
  }
  if (!pivots->numel) {
    return diagonal;
  }
  Tensor *unmoved = OP(arange, 1, row_count(ARG(OF_LU)), 1, DTYPE_INT32, pivots->device);
  return OP(where, OP(eq, pivots, unmoved), diagonal, OP(neg, diagonal));
}

static Tensor *det_forward(Call *call) { return OP(prod, signed_diagonal(call), -1); }

// det(A) A^-T has a limit where A is singular, which small pivots in place of zeros approach. Differentiating that
// again cancels terms of the order of 1 / pivot, so then they are not as small.
static Tensor *without_zero_pivots(Tensor *lu) {
  if (!lu->numel) {
    return lu;
  }
  double epsilon = modes.grad_enabled ? sqrt(epsilon_of(lu->dtype)) : epsilon_of(lu->dtype);
  Tensor *copy = column_major_copy(lu, batch_shape(lu)), *diagonal = diagonals(copy);
  Tensor *largest = OP(amax, OP(abs, diagonal), -1, YES);
  Tensor *small = OP(mul, OP(where, OP(eq, largest, 0), 1, largest), epsilon);
  run_copy(diagonal, OP(where, OP(eq, diagonal, 0), small, diagonal));
  return copy;
}

static void det_backward(const Backward *back) {
  Tensor *matrices = saved(back, OF_MATRIX), *lu = without_zero_pivots(saved(back, OF_LU));
  Tensor *scales = OP(mul, back->grad, OP(_det, matrices, lu, saved(back, OF_PIVOTS)));
  GIVE(back, OF_MATRIX, OP(mul, transposed(OP(_inverse, matrices, lu, saved(back, OF_PIVOTS))), per_matrix(scales)));
}

OPERATOR(_det, INTERNAL, "Tensor A, Tensor lu, Tensor pivots", "The determinant of A, from its factors.",
         .forward = det_forward, .backward = det_backward);

static Tensor *slogdet_forward(Call *call) {
  Tensor *diagonal = signed_diagonal(call);
  add_result(call, value_from_tensor(OP(sum, OP(log, OP(abs, diagonal)), -1)));
  return OP(prod, OP(sign, diagonal), -1);
}

static void slogdet_backward(const Backward *back) {
  if (back->grads[1]) {
    Tensor *inverse = OP(_inverse, saved(back, OF_MATRIX), saved(back, OF_LU), saved(back, OF_PIVOTS));
    GIVE(back, OF_MATRIX, OP(mul, transposed(inverse), per_matrix(back->grads[1])));
  }
}

OPERATOR(_slogdet, INTERNAL, "Tensor A, Tensor lu, Tensor pivots",
         "The sign and the logarithm of the determinant of A, from its factors.", .forward = slogdet_forward,
         .backward = slogdet_backward);

static Tensor *det_composite(Call *call) {
  Factors factors = lu_factors(ARG(0));
  return OP(_det, ARG(0), factors.lu, factors.pivots);
}

static Tensor *slogdet_composite(Call *call) {
  Factors factors = lu_factors(ARG(0));
  Value results[DDP_MAX_RESULTS];
  Tensor *sign = OP_RESULTS(results, _slogdet, ARG(0), factors.lu, factors.pivots);
  add_result(call, results[1]);
  return OP(detach, sign);
}

static Tensor *logdet_composite(Call *call) {
  Value results[DDP_MAX_RESULTS];
  Tensor *sign = OP_RESULTS(results, linalg_slogdet, ARG(0));
  return OP(where, OP(lt, sign, 0), NAN, results[1].tensor);
}

OPERATOR(linalg_det, DDP_AS_LINALG, "Tensor A", "The determinants of square matrices.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = det_composite, .split = split_matrices);
OPERATOR(det, DDP_AS_METHOD, "Tensor input", "The same as ddp.linalg.det.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = det_composite, .split = split_matrices);
OPERATOR(linalg_slogdet, DDP_AS_LINALG, "Tensor A",
         "The signs of the determinants, and the logarithms of their absolute values.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = slogdet_composite, .split = split_matrices);
OPERATOR(slogdet, DDP_AS_METHOD, "Tensor input", "The same as ddp.linalg.slogdet.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = slogdet_composite, .split = split_matrices);
OPERATOR(logdet, DDP_AS_METHOD, "Tensor input", "The logarithms of the determinants; NaN where one is negative.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = logdet_composite, .split = split_matrices);
