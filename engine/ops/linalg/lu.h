// The LU factors of square matrices.
//
// A matrix is factored once. The primitives take the matrix, to which they give the gradient, beside its factors, from
// which they compute; so derivatives of every order use that one factorisation.
#ifndef DDP_OPS_LINALG_LU_H
#define DDP_OPS_LINALG_LU_H

#include "core/tensor.h"

// As LinalgKernels.lu leaves them, with no history.
typedef struct Factors {
  Tensor *lu, *pivots, *status;
} Factors;

// It checks the shape and the dtype, but accepts singular matrices.
Factors lu_factors(Tensor *matrices);

#endif
