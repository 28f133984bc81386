// Makes the loops of a list of formulas. Its user defines ROUNDING, and CLONED_ for each type, as their attributes.
#ifndef DDP_KERNELS_CPU_POINTWISE_FORMULA_LOOPS_H
#define DDP_KERNELS_CPU_POINTWISE_FORMULA_LOOPS_H

#include "kernels/cpu/parallel.h"
#include "kernels/primitives.h"

// The output may be one of the inputs.
typedef void (*FormulaLoop)(void *output, const void *const *inputs, int64_t count);

#define READ_1 const T a = first[i];
#define READ_2 READ_1 const T b = second[i];
#define READ_3 READ_2 const T c = third[i];
#define READ_4 READ_3 const T d = fourth[i];

#define DEFINE_LOOP(name, Type, input_count, expression) \
  ROUNDING CLONED_##Type static void name##_loop_##Type(void *output, const void *const *inputs, int64_t count) { \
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
#define DEFINE_INTEGER_LOOPS(name, input_count, expression) DEFINE_LOOP(name, int64_t, input_count, expression)
#define DEFINE_LOOPS(name, input_count, domain, expression) DEFINE_##domain##_LOOPS(name, input_count, expression)

typedef struct FormulaLoops {
  FormulaLoop of_float, of_double, of_integer;
} FormulaLoops;

#define LOOPS_REAL(name) name##_loop_float, name##_loop_double, NULL
#define LOOPS_INTEGER(name) NULL, NULL, name##_loop_int64_t
#define LOOPS_ANY(name) name##_loop_float, name##_loop_double, name##_loop_int64_t
#define LOOP_ENTRY(name, input_count, domain, expression) {LOOPS_##domain(name)},

extern const FormulaLoops special_formula_loops[];

#endif
