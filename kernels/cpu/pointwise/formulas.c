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

// Each of these is one long chain of dependent instructions, and a processor overlaps too few of them by itself. So
// four are interleaved, which GCC does only when it is asked to schedule.
#define INTERLEAVED_FORMULAS(X) X(exp) X(expm1) X(log) X(log1p) X(tanh) X(sigmoid) X(erf) X(sin) X(cos)

#ifdef __clang__
#define SCHEDULED
#else
#define SCHEDULED __attribute__((optimize("schedule-insns", "sched-pressure", "fp-contract=off")))
#endif

enum { QUARTER = 32, BLOCK = 4 * QUARTER };

#define DEFINE_FUNCTION(name, input_count, domain, expression) DEFINE_FUNCTION_OF_##input_count(name, expression)
#define DEFINE_FUNCTION_OF_1(name, expression) \
  __attribute__((unused)) ALWAYS_INLINE float name##_of(float a) { \
    __attribute__((unused)) typedef float T; \
    return expression; \
  }
#define DEFINE_FUNCTION_OF_2(name, expression)
#define DEFINE_FUNCTION_OF_3(name, expression)
#define DEFINE_FUNCTION_OF_4(name, expression)
EXACT_FORMULAS(DEFINE_FUNCTION)

#define DEFINE_INTERLEAVED_LOOP(name) \
  SCHEDULED VECTORISED static void name##_interleaved(void *output, const void *const *inputs, int64_t count) { \
    float *result = output; \
    const float *a = inputs[0]; \
    for (; count >= BLOCK; count -= BLOCK, result += BLOCK, a += BLOCK) { \
      _Pragma("omp simd") for (int i = 0; i < QUARTER; i++) { \
        float first = name##_of(a[i]), second = name##_of(a[i + QUARTER]); \
        float third = name##_of(a[i + 2 * QUARTER]), fourth = name##_of(a[i + 3 * QUARTER]); \
        result[i] = first; \
        result[i + QUARTER] = second; \
        result[i + 2 * QUARTER] = third; \
        result[i + 3 * QUARTER] = fourth; \
      } \
    } \
    if (count > 0) { \
      name##_loop_float(result, (const void *[MAP_MAX_INPUTS]){a}, count); \
    } \
  }
INTERLEAVED_FORMULAS(DEFINE_INTERLEAVED_LOOP)

#define INTERLEAVED_ENTRY(name) [FORMULA_##name] = name##_interleaved,
static const FormulaLoop interleaved_loops[FORMULA_COUNT] = {INTERLEAVED_FORMULAS(INTERLEAVED_ENTRY)};

FormulaLoop formula_loop(Formula formula, DType arithmetic) {
  int special = (int)formula - FIRST_SPECIAL_FORMULA;
  const FormulaLoops *row = special < 0 ? &loops[formula] : &special_formula_loops[special];
  if (arithmetic == DTYPE_FLOAT32) {
    return interleaved_loops[formula] ? interleaved_loops[formula] : row->of_float;
  }
  return arithmetic == DTYPE_FLOAT64 ? row->of_double : row->of_integer;
}
