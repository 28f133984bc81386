#include "kernels/cpu/pointwise/formulas.h"

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/math/scalar.h"

#define READ_1 const T a = first[i];
#define READ_2 READ_1 const T b = second[i];
#define READ_3 READ_2 const T c = third[i];
#define READ_4 READ_3 const T d = fourth[i];

#define DEFINE_LOOP(name, Type, input_count, expression) \
  ROUNDING VECTORISED static void name##_loop_##Type(void *output, const void *const *inputs, int64_t count) { \
    typedef Type T; \
    T *result = output; \
    __attribute__((unused)) const T *first = inputs[0], *second = inputs[1], *third = inputs[2], *fourth = inputs[3]; \
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) { \
      READ_##input_count; \
      result[i] = (expression); \
    } \
  }

#define DEFINE_REAL_LOOPS(name, input_count, expression) \
  DEFINE_LOOP(name, float, input_count, expression) \
  DEFINE_LOOP(name, double, input_count, expression)
#define DEFINE_ANY_LOOPS(name, input_count, expression) \
  DEFINE_REAL_LOOPS(name, input_count, expression) \
  DEFINE_LOOP(name, int64_t, input_count, expression)
#define DEFINE_LOOPS(name, input_count, domain, expression) DEFINE_##domain##_LOOPS(name, input_count, expression)

#define ROUNDING
EXACT_FORMULAS(DEFINE_LOOPS)
#undef ROUNDING
#define ROUNDING MULTIPLY_ADD
ACTIVATION_FORMULAS(DEFINE_LOOPS)

#define INTEGER_LOOP_REAL(name) NULL
#define INTEGER_LOOP_ANY(name) name##_loop_int64_t
#define LOOP_ENTRY(name, input_count, domain, expression) \
  {name##_loop_float, name##_loop_double, INTEGER_LOOP_##domain(name)},

static const struct { FormulaLoop of_float, of_double, of_integer; } loops[FORMULA_COUNT] = {FORMULAS(LOOP_ENTRY)};

FormulaLoop formula_loop(Formula formula, DType arithmetic) {
  if (arithmetic == DTYPE_FLOAT32) {
    return loops[formula].of_float;
  }
  return arithmetic == DTYPE_FLOAT64 ? loops[formula].of_double : loops[formula].of_integer;
}
