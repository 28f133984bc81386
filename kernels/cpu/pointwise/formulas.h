// Each pointwise formula as a loop over contiguous elements of one arithmetic type.
#ifndef DDP_KERNELS_CPU_POINTWISE_FORMULAS_H
#define DDP_KERNELS_CPU_POINTWISE_FORMULAS_H

#include "kernels/primitives.h"

// The output may be one of the inputs.
typedef void (*FormulaLoop)(void *output, const void *const *inputs, int64_t count);

FormulaLoop formula_loop(Formula formula, DType arithmetic);

#endif
