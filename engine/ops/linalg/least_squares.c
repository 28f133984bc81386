// The rank, the pseudo-inverse and least squares. They take singular values below a tolerance for zeros.
#include <math.h>

#include "ops/linalg/matrices.h"

typedef struct Tolerances {
  double relative, absolute;
} Tolerances;

// By default, a singular value counts if it stands out from the rounding of the largest.
static Tolerances tolerances_for(const Tensor *matrices, Value relative, Value absolute) {
  require_factorable(matrices, "A");
  REQUIRE(relative.number >= 0 && absolute.number >= 0, "a tolerance must be at least 0, not %g",
          relative.number >= 0 ? absolute.number : relative.number);
  double rounding = epsilon_of(matrices->dtype) * fmax((double)row_count(matrices), (double)column_count(matrices));
  return (Tolerances){is_given(relative) ? relative.number : absolute.number > 0 ? 0 : rounding, absolute.number};
}

static Tensor *values_that_count(Tensor *values, Tolerances tolerances) {
  Tensor *largest = OP(narrow, values, -1, 0, (int)(seen_shape(values).at[values->ndim - 1] > 0));
  return OP(gt, values, OP(clamp_min, OP(mul, largest, tolerances.relative), tolerances.absolute));
}

static Tensor *as_read(Tensor *matrices, bool is_hermitian) {
  if (is_hermitian) {
    require_square(matrices, "A");
  }
  return is_hermitian ? mirrored_lower(matrices) : matrices;
}

static Tensor *matrix_rank_composite(Call *call) {
  Tolerances tolerances = tolerances_for(ARG(0), call->args[2], call->args[1]);
  Tensor *values = OP(linalg_svdvals, as_read(OP(detach, ARG(0)), call->args[3].integer));
  return OP(sum, values_that_count(values, tolerances), -1);
}

OPERATOR(linalg_matrix_rank, DDP_AS_LINALG, "Tensor A, Number? atol, Number? rtol, Bool hermitian = false",
         "How many singular values exceed both atol and rtol times the largest.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = matrix_rank_composite, .split = split_decomposes);

enum { INVERSE, RANK, SINGULAR_VALUES };

static Tensor *pinv_forward(Call *call) {
  Value factors[DDP_MAX_RESULTS];
  Tensor *values = OP_RESULTS(factors, _svd, ARG(0), YES), *u = factors[1].tensor, *vh = factors[2].tensor;
  Tensor *counts = values_that_count(values, (Tolerances){call->args[1].number, call->args[2].number});
  Tensor *reciprocals = OP(where, counts, OP(reciprocal, values), 0);
  Tensor *inverse = tensor_alias(OP(matmul, OP(mul, transposed(vh), OP(unsqueeze, reciprocals, -2)), transposed(u)));
  save(call, 0, ARG(0));
  save(call, 1, inverse);
  add_result(call, value_from_tensor(OP(sum, counts, -1)));
  add_result(call, value_from_tensor(values));
  return inverse;
}

// With P the result and G its gradient: -P^T G P^T + (I - A P) G^T P P^T + P^T P G^T (I - P A). Unlike the gradient of
// the decomposition, it stays finite where singular values are equal. Every product has the short side in it.
static void pinv_backward(const Backward *back) {
  Tensor *a = saved(back, 0), *p = saved(back, 1), *p_turned = transposed(p), *grad_turned = transposed(back->grad);
  Tensor *of_range = OP(matmul, grad_turned, OP(matmul, p, p_turned));
  Tensor *of_kernel = OP(matmul, p_turned, OP(matmul, p, grad_turned));
  of_range = OP(sub, of_range, OP(matmul, a, OP(matmul, p, of_range)));
  of_kernel = OP(sub, of_kernel, OP(matmul, of_kernel, OP(matmul, p, a)));
  GIVE(back, 0, OP(sub, OP(add, of_range, of_kernel), OP(matmul, p_turned, OP(matmul, back->grad, p_turned))));
}

OPERATOR(_pinv, INTERNAL, "Tensor A, Number rtol, Number atol",
         "The pseudo-inverse of matrices that are not wide, their rank, and singular values that must be detached.",
         .forward = pinv_forward, .backward = pinv_backward, .split = split_checked_matrices);

static Tensor *pseudo_inverse(Tensor *matrices, Tolerances tolerances, Value *results) {
  bool turns = row_count(matrices) < column_count(matrices);
  Tensor *inverse =
      OP_RESULTS(results, _pinv, turns ? transposed(matrices) : matrices, tolerances.relative, tolerances.absolute);
  return turns ? transposed(inverse) : inverse;
}

static Tensor *pinv_composite(Call *call) {
  Tolerances tolerances = tolerances_for(ARG(0), call->args[1], call->args[2]);
  return pseudo_inverse(as_read(ARG(0), call->args[3].integer), tolerances, NULL);
}

OPERATOR(linalg_pinv, DDP_AS_LINALG, "Tensor A, Number? rtol, Number? atol, Bool hermitian = false",
         "The pseudo-inverse, with the tolerances of matrix_rank.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = pinv_composite, .split = split_decomposes);
SHORTHAND_OPERATOR(pinverse, "Tensor input, Number rcond = 1e-15", "ddp.linalg.pinv, with rcond as its rtol.",
                   OP(linalg_pinv, ARG(0), call->args[1]), .flags = OP_AUTOCAST_FLOAT32, .split = split_decomposes);

static Tensor *lstsq_composite(Call *call) {
  Tensor *matrices = ARG(0), *sides = ARG(1);
  Tolerances tolerances = tolerances_for(matrices, call->args[2], NIL);
  require_dtype(sides, matrices->dtype, "B");
  bool holds_vectors = are_vectors(sides, matrices);
  REQUIRE(holds_vectors || sides->ndim >= 2, "B must hold vectors or matrices, but is a scalar");
  sides = holds_vectors ? OP(unsqueeze, sides, -1) : sides;
  REQUIRE(row_count(sides) == row_count(matrices), "A and B need as many rows, but have shapes %s and %s",
          ints_text(seen_shape(matrices)), ints_text(seen_shape(ARG(1))));
  Value results[DDP_MAX_RESULTS];
  Tensor *solutions = OP(matmul, pseudo_inverse(matrices, tolerances, results), sides);
  Tensor *residuals = row_count(matrices) > column_count(matrices)
                          ? OP(sum, OP(square, OP(sub, OP(matmul, matrices, solutions), sides)), -2)
                          : tensor_empty(INTS(0), sides->dtype, sides->device);
  add_result(call, value_from_tensor(residuals));
  add_result(call, results[RANK]);
  add_result(call, value_from_tensor(OP(detach, results[SINGULAR_VALUES].tensor)));
  return holds_vectors ? OP(squeeze, solutions, -1) : solutions;
}

OPERATOR(linalg_lstsq, DDP_AS_LINALG, "Tensor A, Tensor B, Number? rcond",
         "The shortest X that brings A X closest to B; the squared residuals if A is tall; and A's rank and singular "
         "values.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = lstsq_composite, .split = split_decomposes);
