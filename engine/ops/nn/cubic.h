// The filter of bicubic resampling.
#ifndef DDP_OPS_NN_CUBIC_H
#define DDP_OPS_NN_CUBIC_H

#include "dispatch/operator.h"

// Keys's cubic with the parameter `a`, for neighbours at these distances, which are up to 2.
static inline Tensor *cubic_weights(Tensor *distance, double a) {
  Tensor *near = OP(add, OP(mul, OP(sub, OP(mul, distance, a + 2), a + 3), OP(square, distance)), 1);
  Tensor *far = OP(mul, OP(mul, OP(sub, distance, 1), OP(square, OP(sub, distance, 2))), a);
  return OP(where, OP(le, distance, 1), near, far);
}

#endif
