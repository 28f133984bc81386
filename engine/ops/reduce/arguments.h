// How reductions read their arguments.
#ifndef DDP_OPS_REDUCE_ARGUMENTS_H
#define DDP_OPS_REDUCE_ARGUMENTS_H

#include "dispatch/dims.h"

#define REDUCTION "Tensor input, Dims? dim, Bool keepdim = false"

// The dtype of a sum or a product: the one that is asked for, or else a real input's own, or else int64.
static inline DType total_dtype(const Tensor *input, Value asked) {
  return is_given(asked) ? (DType)asked.integer : dtype_is_real(input->dtype) ? input->dtype : DTYPE_INT64;
}

// In its arithmetic type, with its history.
static inline Tensor *widened(Tensor *input) { return OP(to, input, dtype_for_arithmetic(input->dtype)); }

// The set of a `Dim?` argument, in which nil means all.
static inline DimSet one_dim_or_all(Value dim, int ndim) {
  return is_given(dim) ? 1U << wrap_dim(dim.integer, ndim) : ~0U;
}

#endif
