#include "kernels/cpu/reduce/accumulators.h"

#include "kernels/cpu/parallel.h"
#include "kernels/math/scalar.h"

enum { LANES = 16 };

#define AS_IT_IS(element) (element)
#define NAN_AS_ZERO(element) ((element) != (element) ? 0 : (element))

#define COMBINE_FOUR(combine, read, data, stride) \
  combine(combine(read((data)[0]), read((data)[stride])), \
          combine(read((data)[2 * (stride)]), read((data)[3 * (stride)])))

// Only a few elements are combined in T before they reach the wide total, which keeps sums accurate.
#define DEFINE_ACCUMULATOR(name, kind, read, T, suffix, Wide, member, wide_suffix, start) \
  VECTORISED static void name##_run_##T(Total *total, const void *data, int64_t count) { \
    const T *input = data; \
    Wide result = (start); \
    int64_t done = 0; \
    if (count >= LANES) { \
      T lanes[LANES]; \
      _Pragma("omp simd") for (int i = 0; i < LANES; i++) { lanes[i] = read(input[i]); } \
      for (done = LANES; done + 4 * (int64_t)LANES <= count; done += 4 * (int64_t)LANES) { \
        _Pragma("omp simd") for (int i = 0; i < LANES; i++) { \
          lanes[i] = kind##_##suffix(lanes[i], COMBINE_FOUR(kind##_##suffix, read, input + done + i, (int64_t)LANES)); \
        } \
      } \
      for (; done + LANES <= count; done += LANES) { \
        _Pragma("omp simd") for (int i = 0; i < LANES; i++) { \
          lanes[i] = kind##_##suffix(lanes[i], read(input[done + i])); \
        } \
      } \
      T quarters[LANES / 4]; \
      _Pragma("omp simd") for (int i = 0; i < LANES / 4; i++) { \
        quarters[i] = COMBINE_FOUR(kind##_##suffix, AS_IT_IS, lanes + i, (int64_t)LANES / 4); \
      } \
      result = COMBINE_FOUR(kind##_##wide_suffix, AS_IT_IS, quarters, (int64_t)1); \
    } \
    for (; done < count; done++) { \
      result = kind##_##wide_suffix(result, read(input[done])); \
    } \
    total->member = kind##_##wide_suffix(total->member, result); \
  } \
  VECTORISED static void name##_columns_##T(Total *totals, const void *data, int64_t rows, int64_t columns, \
                                            int64_t row_stride) { \
    typedef Wide Result; \
    Result *results = &totals->member; \
    int64_t row = 0; \
    for (; row + 4 <= rows; row += 4) { \
      const T *input = (const T *)data + row * row_stride; \
      _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) { \
        results[i] = kind##_##wide_suffix(results[i], COMBINE_FOUR(kind##_##suffix, read, input + i, row_stride)); \
      } \
    } \
    for (; row < rows; row++) { \
      const T *input = (const T *)data + row * row_stride; \
      _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) { \
        results[i] = kind##_##wide_suffix(results[i], read(input[i])); \
      } \
    } \
  } \
  static const Accumulator name##_accumulator_##T = {{.member = (start)}, name##_run_##T, name##_columns_##T};

#define DEFINE_REAL_ACCUMULATORS(name, kind, read, start) \
  DEFINE_ACCUMULATOR(name, kind, read, float, float, double, real, double, start) \
  DEFINE_ACCUMULATOR(name, kind, read, double, double, double, real, double, start)
#define DEFINE_ACCUMULATORS(kind, real_start, integer_start) \
  DEFINE_REAL_ACCUMULATORS(kind, kind, AS_IT_IS, real_start) \
  DEFINE_ACCUMULATOR(kind, kind, AS_IT_IS, int64_t, integer, int64_t, integer, integer, integer_start)
DEFINE_ACCUMULATORS(add, 0, 0)
DEFINE_ACCUMULATORS(mul, 1, 1)
DEFINE_ACCUMULATORS(max, -INFINITY, INT64_MIN)
DEFINE_ACCUMULATORS(min, INFINITY, INT64_MAX)
DEFINE_REAL_ACCUMULATORS(nansum, add, NAN_AS_ZERO, 0)

#define OF_REALS(name) [DTYPE_FLOAT32] = &name##_accumulator_float, [DTYPE_FLOAT64] = &name##_accumulator_double
#define OF_ALL(name) OF_REALS(name), [DTYPE_INT64] = &name##_accumulator_int64_t

const Accumulator *accumulator_for(Reduction reduction, DType arithmetic) {
  static const Accumulator *const accumulators[][DTYPE_COUNT] = {
      [REDUCE_SUM] = {OF_ALL(add)},   [REDUCE_NANSUM] = {OF_REALS(nansum)}, [REDUCE_PRODUCT] = {OF_ALL(mul)},
      [REDUCE_MAX] = {OF_ALL(max)},   [REDUCE_MIN] = {OF_ALL(min)},         [REDUCE_ARGMAX] = {OF_ALL(max)},
      [REDUCE_ARGMIN] = {OF_ALL(min)}};
  return accumulators[reduction][arithmetic];
}
