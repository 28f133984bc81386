// Powers and exponentials of square matrices.
#include <math.h>

#include "ops/linalg/matrices.h"

static Tensor *matrix_power_composite(Call *call) {
  Tensor *base = ARG(0), *result = NULL;
  int64_t exponent = call->args[1].integer;
  require_square(base, "input");
  if (exponent == 0) {
    // This triangle is all zeros, and ties the result to the input.
    return OP(add, OP(triu, base, row_count(base)), identity_like(base, row_count(base)));
  }
  if (exponent == 1) {
    return OP(clone, base);
  }
  base = exponent < 0 ? OP(linalg_inv, base) : base;
  for (uint64_t bits = exponent < 0 ? -(uint64_t)exponent : (uint64_t)exponent; bits; bits >>= 1) {
    if (bits & 1) {
      result = result ? OP(matmul, result, base) : base;
    }
    base = bits > 1 ? OP(matmul, base, base) : base;
  }
  return result;
}

OPERATOR(linalg_matrix_power, DDP_AS_LINALG, "Tensor A, Int n",
         "A multiplied by itself n times; its inverse if n is negative.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = matrix_power_composite, .split = split_decomposes);
OPERATOR(matrix_power, DDP_AS_METHOD, "Tensor input, Int n", "The same as ddp.linalg.matrix_power.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = matrix_power_composite, .split = split_decomposes);

// Taylor's series, for norms up to 1: 12 terms reach float32's precision, and 20 float64's. It is Horner's rule in the
// fourth power, on groups of four terms (Paterson and Stockmeyer).
static Tensor *exponential_series(Tensor *matrices) {
  enum { GROUP = 4 };
  Tensor *powers[GROUP + 1] = {identity_like(matrices, row_count(matrices)), matrices}, *sum = NULL;
  for (int degree = 2; degree <= GROUP; degree++) {
    powers[degree] = OP(matmul, powers[degree - 1], matrices);
  }
  for (int degree = matrices->dtype == DTYPE_FLOAT64 ? 19 : 11; degree >= 0; degree--) {
    double coefficient = 1 / tgamma(degree + 1);
    sum = sum ? OP(add, sum, powers[degree % GROUP], coefficient) : OP(mul, powers[degree % GROUP], coefficient);
    sum = degree % GROUP == 0 && degree > 0 ? OP(matmul, sum, powers[GROUP]) : sum;
  }
  return sum;
}

// Each matrix is halved until its norm is at most 1, and its exponential is then squared as many times.
static Tensor *matrix_exp_composite(Call *call) {
  require_square(ARG(0), "input");
  require_real(ARG(0), "input");
  if (!row_count(ARG(0))) {
    return OP(clone, ARG(0));
  }
  Tensor *matrices = OP(to, ARG(0), dtype_for_arithmetic(ARG(0)->dtype));
  Tensor *norms = OP(amax, OP(sum, OP(abs, OP(detach, matrices)), -2, YES), -1, YES);
  Tensor *halvings = OP(where, OP(isfinite, norms), OP(clamp_min, OP(ceil, OP(log2, norms)), 0), 0);
  Tensor *result = exponential_series(OP(mul, matrices, OP(exp2, OP(neg, halvings))));
  int most = halvings->numel ? (int)read_number(OP(amax, halvings)) : 0;
  for (int done = 0; done < most; done++) {
    // A matrix that is finished stays out of the product, where it might overflow and spoil its gradient.
    Tensor *goes_on = OP(gt, halvings, done), *factor = OP(where, goes_on, result, 0);
    result = OP(where, goes_on, OP(matmul, factor, factor), result);
  }
  return OP(to, result, ARG(0)->dtype);
}

OPERATOR(linalg_matrix_exp, DDP_AS_LINALG, "Tensor A", "The matrix exponential.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = matrix_exp_composite, .split = split_matrices);
OPERATOR(matrix_exp, DDP_AS_METHOD, "Tensor input", "The same as ddp.linalg.matrix_exp.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = matrix_exp_composite, .split = split_matrices);
