#include "kernels/cpu/pointwise/formulas.h"

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/scalar.h"

#define CLONED_float VECTORISED
#define CLONED_double VECTORISED
#define CLONED_int64_t VECTORISED

#define ROUNDING
EXACT_FORMULAS(DEFINE_LOOPS)
#undef ROUNDING
#define ROUNDING CLAMPED_MULTIPLY_ADD
ACTIVATION_FORMULAS(DEFINE_LOOPS)

static const FormulaLoops loops[] = {COMMON_FORMULAS(LOOP_ENTRY)};

// Each of these is one long chain of dependent instructions, and a processor overlaps too few of them by itself. So
// four are interleaved, which GCC does only when it is asked to schedule.
#define INTERLEAVED_FORMULAS(X) X(exp) X(expm1) X(log) X(log1p) X(tanh) X(sigmoid) X(erf)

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

// For one block.
#define INTERLEAVE(function) \
  _Pragma("omp simd") for (int i = 0; i < QUARTER; i++) { \
    float first = function(a[i]), second = function(a[i + QUARTER]); \
    float third = function(a[i + 2 * QUARTER]), fourth = function(a[i + 3 * QUARTER]); \
    result[i] = first; \
    result[i + QUARTER] = second; \
    result[i + 2 * QUARTER] = third; \
    result[i + 3 * QUARTER] = fourth; \
  }

#define DEFINE_INTERLEAVED_LOOP(name) \
  SCHEDULED VECTORISED static void name##_interleaved(void *output, const void *const *inputs, int64_t count) { \
    float *result = output; \
    const float *a = inputs[0]; \
    for (; count >= BLOCK; count -= BLOCK, result += BLOCK, a += BLOCK) { \
      INTERLEAVE(name##_of) \
    } \
    if (count > 0) { \
      name##_loop_float(result, (const void *[MAP_MAX_INPUTS]){a}, count); \
    } \
  }
INTERLEAVED_FORMULAS(DEFINE_INTERLEAVED_LOOP)

ALWAYS_INLINE bool are_near_angles(const float *angles, int64_t count) {
  int32_t largest = 0; // Magnitudes have the order of their bits, with NaN last.
  for (int64_t i = 0; i < count; i++) {
    int32_t magnitude = (int32_t)(bits_of_float(angles[i]) & ~FLOAT_SIGN);
    largest = magnitude > largest ? magnitude : largest;
  }
  return largest <= (int32_t)bits_of_float(NEAR_ANGLE);
}

// The formula works out both of its forms and chooses one. Where all would choose the cheap one, that is enough.
#define DEFINE_ANGLE_LOOP(name) \
  SCHEDULED VECTORISED static void name##_of_angles(void *output, const void *const *inputs, int64_t count) { \
    float *result = output; \
    const float *a = inputs[0]; \
    for (; count > 0; count -= BLOCK, result += BLOCK, a += BLOCK) { \
      if (count >= BLOCK && are_near_angles(a, BLOCK)) { \
        INTERLEAVE(near_##name) \
      } else if (count < BLOCK && are_near_angles(a, count)) { \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) { result[i] = near_##name(a[i]); } \
      } else { \
        name##_loop_float(result, (const void *[MAP_MAX_INPUTS]){a}, smaller(count, BLOCK)); \
      } \
    } \
  }
DEFINE_ANGLE_LOOP(sin)
DEFINE_ANGLE_LOOP(cos)

// A power is longer still, and has too many values for four at a time. So its logarithms are a loop of their own.
VECTORISED static void pow_staged(void *output, const void *const *inputs, int64_t count) {
  float *result = output;
  const float *base = inputs[0], *power = inputs[1];
  double logarithms[BLOCK];
  float magnitudes[BLOCK];
  for (; count > 0; count -= BLOCK, result += BLOCK, base += BLOCK, power += BLOCK) {
    int64_t length = smaller(count, BLOCK);
    _Pragma("omp simd") for (int64_t i = 0; i < length; i++) { logarithms[i] = wide_log2(base[i]); }
    _Pragma("omp simd") for (int64_t i = 0; i < length; i++) { magnitudes[i] = wide_exp2(power[i] * logarithms[i]); }
    _Pragma("omp simd") for (int64_t i = 0; i < length; i++) {
      result[i] = power_from_magnitude(base[i], power[i], magnitudes[i]);
    }
  }
}

// log1p(exp(x)) is too long a chain to overlap at all, so formulas that have it take it as two interleaved loops.
enum { STAGED = 4 * BLOCK };

static void log1p_of_exp(float *values, int64_t count) {
  const void *inputs[MAP_MAX_INPUTS] = {values};
  exp_interleaved(values, inputs, count);
  log1p_interleaved(values, inputs, count);
}

#define DEFINE_STAGED_LOOP(name, input_count, exponent, expression) \
  VECTORISED static void name##_staged(void *output, const void *const *inputs, int64_t count) { \
    typedef float T; \
    float *result = output, staged[STAGED]; \
    __attribute__((unused)) const T *first = inputs[0], *second = inputs[1], *third = inputs[2]; \
    for (int64_t begin = 0; begin < count; begin += STAGED) { \
      int64_t end = smaller(begin + STAGED, count); \
      _Pragma("omp simd") for (int64_t i = begin; i < end; i++) { \
        READ_##input_count; \
        staged[i - begin] = (exponent); \
      } \
      log1p_of_exp(staged, end - begin); \
      _Pragma("omp simd") for (int64_t i = begin; i < end; i++) { \
        READ_##input_count; \
        const T logarithm = staged[i - begin]; \
        result[i] = (expression); \
      } \
    } \
  }
DEFINE_STAGED_LOOP(softplus, 3, ((void)c, a *b), (a * b > c ? a : logarithm / b))
DEFINE_STAGED_LOOP(log_sigmoid, 1, -fabsf(a), (a < 0 ? a : 0) - logarithm)

#define INTERLEAVED_ENTRY(name) [FORMULA_##name] = name##_interleaved,
static const FormulaLoop faster_float_loops[FORMULA_COUNT] = {[FORMULA_pow] = pow_staged,
                                                              [FORMULA_sin] = sin_of_angles,
                                                              [FORMULA_cos] = cos_of_angles,
                                                              [FORMULA_softplus] = softplus_staged,
                                                              [FORMULA_log_sigmoid] = log_sigmoid_staged,
                                                              INTERLEAVED_FORMULAS(INTERLEAVED_ENTRY)};

FormulaLoop formula_loop(Formula formula, DType arithmetic) {
  int special = (int)formula - FIRST_SPECIAL_FORMULA;
  const FormulaLoops *row = special < 0 ? &loops[formula] : &special_formula_loops[special];
  if (arithmetic == DTYPE_FLOAT32) {
    return faster_float_loops[formula] ? faster_float_loops[formula] : row->of_float;
  }
  return arithmetic == DTYPE_FLOAT64 ? row->of_double : row->of_integer;
}
