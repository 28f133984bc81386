// The LU decomposition.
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

// Of square matrices, which may be singular. It checks the shape and the dtype.
Factors lu_factors(Tensor *matrices);

#endif
