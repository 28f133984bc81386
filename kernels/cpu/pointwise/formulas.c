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
#define INTERLEAVED_ACTIVATIONS(X) \
  X(gelu) X(gelu_backward) X(gelu_tanh) X(gelu_tanh_backward) X(silu) X(silu_backward) X(mish)

// They round as the plain loops of the same formulas do.
#ifdef __clang__
#define SCHEDULED
#define SCHEDULED_MULTIPLY_ADD
#else
#define SCHEDULED __attribute__((optimize("schedule-insns", "sched-pressure", "fp-contract=off")))
#define SCHEDULED_MULTIPLY_ADD \
  __attribute__((optimize("schedule-insns", "sched-pressure", "fp-contract=fast", "no-thread-jumps")))
#endif

enum { QUARTER = 32, BLOCK = 4 * QUARTER };

typedef struct Operands {
  const float *first, *second, *third, *fourth;
} Operands;

// name_at works out element i.
#define DEFINE_FUNCTION(name, input_count, expression) \
  __attribute__((unused)) ALWAYS_INLINE float name##_at(Operands operands, int64_t i) { \
    __attribute__((unused)) typedef float T; \
    __attribute__((unused)) const float *first = operands.first, *second = operands.second, *third = operands.third, \
                                        *fourth = operands.fourth; \
    READ_##input_count; \
    return expression; \
  }
#define DEFINE_REAL_FUNCTION DEFINE_FUNCTION
#define DEFINE_ANY_FUNCTION(name, input_count, expression)
#define DEFINE_INTEGER_FUNCTION(name, input_count, expression)
#define DEFINE_FUNCTION_IF_REAL(name, input_count, domain, expression) \
  DEFINE_##domain##_FUNCTION(name, input_count, expression)
COMMON_FORMULAS(DEFINE_FUNCTION_IF_REAL)
DEFINE_FUNCTION(near_sin, 1, near_sin(a))
DEFINE_FUNCTION(near_cos, 1, near_cos(a))

// For the block that starts at `begin`.
#define INTERLEAVE(function, begin) \
  _Pragma("omp simd") for (int k = 0; k < QUARTER; k++) { \
    int64_t i = (begin) + k; \
    float first = function(operands, i), second = function(operands, i + QUARTER); \
    float third = function(operands, i + 2L * QUARTER), fourth = function(operands, i + 3L * QUARTER); \
    result[i] = first; \
    result[i + QUARTER] = second; \
    result[i + 2L * QUARTER] = third; \
    result[i + 3L * QUARTER] = fourth; \
  }

#define DEFINE_INTERLEAVED_LOOP(name) \
  VECTORISED static void name##_interleaved(void *output, const void *const *inputs, int64_t count) { \
    float *result = output; \
    Operands operands = {inputs[0], inputs[1], inputs[2], inputs[3]}; \
    int64_t done = 0; \
    for (; done + BLOCK <= count; done += BLOCK) { \
      INTERLEAVE(name##_at, done) \
    } \
    const void *rest[MAP_MAX_INPUTS]; \
    for (int k = 0; k < MAP_MAX_INPUTS; k++) { \
      rest[k] = inputs[k] ? (const float *)inputs[k] + done : NULL; \
    } \
    name##_loop_float(result + done, rest, count - done); \
  }
#define DEFINE_EXACT_LOOP(name) SCHEDULED DEFINE_INTERLEAVED_LOOP(name)
#define DEFINE_ACTIVATION_LOOP(name) SCHEDULED_MULTIPLY_ADD DEFINE_INTERLEAVED_LOOP(name)
INTERLEAVED_FORMULAS(DEFINE_EXACT_LOOP)
INTERLEAVED_ACTIVATIONS(DEFINE_ACTIVATION_LOOP)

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
        Operands operands = {.first = a}; \
        INTERLEAVE(near_##name##_at, 0) \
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
DEFINE_STAGED_LOOP(logistic_loss, 3, ((void)b, (void)c, -fabsf(a)), (b + c) * logarithm + STRAIGHT_LOSS(a, b, c))

#define INTERLEAVED_ENTRY(name) [FORMULA_##name] = name##_interleaved,
static const FormulaLoop faster_float_loops[FORMULA_COUNT] = {[FORMULA_pow] = pow_staged,
                                                              [FORMULA_sin] = sin_of_angles,
                                                              [FORMULA_cos] = cos_of_angles,
                                                              [FORMULA_softplus] = softplus_staged,
                                                              [FORMULA_log_sigmoid] = log_sigmoid_staged,
                                                              [FORMULA_logistic_loss] = logistic_loss_staged,
                                                              INTERLEAVED_FORMULAS(INTERLEAVED_ENTRY)
                                                                  INTERLEAVED_ACTIVATIONS(INTERLEAVED_ENTRY)};

FormulaLoop formula_loop(Formula formula, DType arithmetic) {
  int special = (int)formula - FIRST_SPECIAL_FORMULA;
  const FormulaLoops *row = special < 0 ? &loops[formula] : &special_formula_loops[special];
  if (arithmetic == DTYPE_FLOAT32) {
    return faster_float_loops[formula] ? faster_float_loops[formula] : row->of_float;
  }
  return arithmetic == DTYPE_FLOAT64 ? row->of_double : row->of_integer;
}
