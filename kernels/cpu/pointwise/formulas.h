// Each pointwise formula as a loop over contiguous elements of one arithmetic type.
#ifndef DDP_KERNELS_CPU_POINTWISE_FORMULAS_H
#define DDP_KERNELS_CPU_POINTWISE_FORMULAS_H

#include "kernels/cpu/pointwise/formula_loops.h"

FormulaLoop formula_loop(Formula formula, DType arithmetic);

#endif
