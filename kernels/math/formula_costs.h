// Roughly what a formula costs for each element, in additions of values in a CPU's first-level cache.
#ifndef DDP_KERNELS_MATH_FORMULA_COSTS_H
#define DDP_KERNELS_MATH_FORMULA_COSTS_H

#include "kernels/math/formulas.h"

static inline int formula_cost(Formula formula) {
  switch (formula) {
  case FORMULA_huber:
  case FORMULA_huber_backward:
    return 2;
  case FORMULA_div:
  case FORMULA_sqrt:
  case FORMULA_addcdiv:
    return 3;
  case FORMULA_rsqrt:
    return 6;
  case FORMULA_sigmoid:
  case FORMULA_exp:
  case FORMULA_expm1:
  case FORMULA_tanh:
  case FORMULA_sin:
  case FORMULA_cos:
  case FORMULA_gelu:
    return 12;
  case FORMULA_log:
  case FORMULA_log1p:
  case FORMULA_erf:
  case FORMULA_gelu_backward:
  case FORMULA_log_sigmoid:
  case FORMULA_logistic_loss:
    return 16;
  case FORMULA_pow:
  case FORMULA_softplus:
  case FORMULA_softplus_backward:
    return 40;
  default:
    return (int)formula >= FIRST_SPECIAL_FORMULA ? 40 : formula >= FORMULA_gelu ? 9 : 1;
  }
}

#endif
