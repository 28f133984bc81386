#include "kernels/cpu/pointwise/formula_loops.h"
#include "kernels/math/special.h"

// Doubles call the C library, and integers divide, so only floats gain from wider vectors.
#define CLONED_float VECTORISED
#define CLONED_double
#define CLONED_int64_t
#define ROUNDING

SPECIAL_FORMULAS(DEFINE_LOOPS)

const FormulaLoops special_formula_loops[] = {SPECIAL_FORMULAS(LOOP_ENTRY)};
