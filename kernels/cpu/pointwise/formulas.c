#include "kernels/cpu/pointwise/formulas.h"

#include "kernels/cpu/multiply_add.h"
#include "kernels/math/scalar.h"

#define CLONED_float VECTORISED
#define CLONED_double VECTORISED
#define CLONED_int64_t VECTORISED

#define ROUNDING
EXACT_FORMULAS(DEFINE_LOOPS)
#undef ROUNDING
#define ROUNDING MULTIPLY_ADD
ACTIVATION_FORMULAS(DEFINE_LOOPS)

static const FormulaLoops loops[] = {COMMON_FORMULAS(LOOP_ENTRY)};

FormulaLoop formula_loop(Formula formula, DType arithmetic) {
  int special = (int)formula - FIRST_SPECIAL_FORMULA;
  const FormulaLoops *row = special < 0 ? &loops[formula] : &special_formula_loops[special];
  if (arithmetic == DTYPE_FLOAT32) {
    return row->of_float;
  }
  return arithmetic == DTYPE_FLOAT64 ? row->of_double : row->of_integer;
}
