// Norms of vectors and of matrices.
#include <math.h>
#include <string.h>

#include "ops/linalg/matrices.h"

enum { INPUT, ORDER, DIMS, KEEPDIM, DTYPE };

static Tensor *converted_input(const Call *call) {
  require_real(ARG(INPUT), "the input");
  return is_given(call->args[DTYPE]) ? OP(to, ARG(INPUT), call->args[DTYPE]) : ARG(INPUT);
}

static Tensor *vector_norm_composite(Call *call) {
  return OP(norm, converted_input(call), call->args[ORDER], call->args[DIMS], call->args[KEEPDIM]);
}

OPERATOR(linalg_vector_norm, DDP_AS_LINALG, "Tensor x, Number ord = 2, Dims? dim, Bool keepdim = false, DType? dtype",
         "The norm of all elements, or over some dimensions. ord may be math.huge.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = vector_norm_composite, .split = split_decomposes);

static bool is_named(Value order, const char *name) { return order.kind == DDP_TEXT && strcmp(order.text, name) == 0; }

static double number_of(Value order) {
  return order.kind == DDP_NUMBER ? order.number : order.kind == DDP_INTEGER ? (double)order.integer : NAN;
}

// The largest of some sizes, which is 0 if there are none, or the smallest.
static Tensor *extreme_of(Tensor *sizes, double order) {
  if (order < 0) {
    return OP(amin, sizes, -1);
  }
  return seen_shape(sizes).at[sizes->ndim - 1] ? OP(amax, sizes, -1) : OP(sum, sizes, -1);
}

// Over the last two dimensions.
static Tensor *norm_of_matrices(Tensor *matrices, Value order) {
  double number = number_of(order);
  if (is_named(order, "fro")) {
    return OP(norm, matrices, 2, INTS(-2, -1));
  }
  if (is_named(order, "nuc")) {
    return OP(sum, OP(linalg_svdvals, matrices), -1);
  }
  if (fabs(number) == 2) {
    return extreme_of(OP(linalg_svdvals, matrices), number);
  }
  REQUIRE(fabs(number) == 1 || isinf(number),
          "the order of a matrix norm must be \"fro\", \"nuc\", 1, 2, math.huge, or the negative of such a number");
  // Rounded to 16 bits, sums that differ would tie, and share the gradient.
  Tensor *sums = OP(norm, OP(to, matrices, dtype_for_arithmetic(matrices->dtype)), 1, isinf(number) ? -1 : -2);
  return OP(to, extreme_of(sums, number), matrices->dtype);
}

static Tensor *matrix_norm_composite(Call *call) {
  Ints dims = is_given(call->args[DIMS]) ? ints_of(call->args[DIMS]) : INTS(-2, -1);
  require_matrices(ARG(INPUT), "A");
  REQUIRE(dims.count == 2, "dim must list the two dimensions of the matrices, not %d", dims.count);
  DimSet reduced = dim_set(dims, ARG(INPUT)->ndim);
  Tensor *norms = norm_of_matrices(OP(movedim, converted_input(call), dims, INTS(-2, -1)), call->args[ORDER]);
  for (int d = 0; call->args[KEEPDIM].integer && d < ARG(INPUT)->ndim; d++) {
    norms = has_dim(reduced, d) ? OP(unsqueeze, norms, d) : norms;
  }
  return norms;
}

OPERATOR(linalg_matrix_norm, DDP_AS_LINALG,
         "Tensor A, Any ord = \"fro\", Dims? dim, Bool keepdim = false, DType? dtype",
         "The norms of matrices, in the last two dimensions by default. ord is \"fro\", \"nuc\", 1, 2, math.huge, or "
         "the negative of such a number.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = matrix_norm_composite, .split = split_decomposes);

static Tensor *norm_composite(Call *call) {
  const Value *args = call->args;
  Value order = args[ORDER];
  int count = is_given(args[DIMS]) ? args[DIMS].count : is_given(order) ? ARG(INPUT)->ndim : 1;
  REQUIRE(count == 1 || count == 2,
          "it takes one dimension for vectors or two for matrices, not %d; give dim, or use vector_norm", count);
  if (is_given(order) && (count == 2 || order.kind == DDP_TEXT)) {
    return OP(linalg_matrix_norm, ARG(INPUT), order, args[DIMS], args[KEEPDIM], args[DTYPE]);
  }
  return OP(linalg_vector_norm, ARG(INPUT), order, args[DIMS], args[KEEPDIM], args[DTYPE]);
}

OPERATOR(
    linalg_norm, DDP_AS_LINALG, "Tensor A, Any? ord, Dims? dim, Bool keepdim = false, DType? dtype",
    "vector_norm over one dimension, or matrix_norm over two. With neither ord nor dim, the 2-norm of all elements.",
    .flags = OP_AUTOCAST_FLOAT32, .composite = norm_composite, .split = split_decomposes);

static Tensor *cond_composite(Call *call) {
  Value order = call->args[ORDER];
  if (fabs(number_of(order)) != 2) {
    return OP(mul, norm_of_matrices(OP(linalg_inv, ARG(INPUT)), order), norm_of_matrices(ARG(INPUT), order));
  }
  Tensor *values = OP(linalg_svdvals, ARG(INPUT));
  return OP(div, extreme_of(values, number_of(order)), extreme_of(values, -number_of(order)));
}

OPERATOR(linalg_cond, DDP_AS_LINALG, "Tensor A, Any p = 2",
         "The condition numbers, in one of the norms of matrix_norm.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = cond_composite, .split = split_decomposes);
