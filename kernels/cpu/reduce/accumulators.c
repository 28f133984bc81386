#include "kernels/cpu/reduce/accumulators.h"

#include "kernels/cpu/parallel.h"
#include "kernels/math/scalar.h"

enum { LANES = 16 };

#define COMBINE_FOUR(combine, data, stride) \
  combine(combine((data)[0], (data)[stride]), combine((data)[2 * (stride)], (data)[3 * (stride)]))

// Only a few elements are combined in T before they reach the wide total, which keeps sums accurate.
#define DEFINE_ACCUMULATOR(kind, T, suffix, Wide, member, wide_suffix, start) \
  VECTORISED static void kind##_run_##T(Total *total, const void *data, int64_t count) { \
    const T *input = data; \
    Wide result = (start); \
    int64_t done = 0; \
    if (count >= LANES) { \
      T lanes[LANES]; \
      _Pragma("omp simd") for (int i = 0; i < LANES; i++) { lanes[i] = input[i]; } \
      for (done = LANES; done + 4 * (int64_t)LANES <= count; done += 4 * (int64_t)LANES) { \
        _Pragma("omp simd") for (int i = 0; i < LANES; i++) { \
          lanes[i] = kind##_##suffix(lanes[i], COMBINE_FOUR(kind##_##suffix, input + done + i, (int64_t)LANES)); \
        } \
      } \
      for (; done + LANES <= count; done += LANES) { \
        _Pragma("omp simd") for (int i = 0; i < LANES; i++) { lanes[i] = kind##_##suffix(lanes[i], input[done + i]); } \
      } \
      T quarters[LANES / 4]; \
      _Pragma("omp simd") for (int i = 0; i < LANES / 4; i++) { \
        quarters[i] = COMBINE_FOUR(kind##_##suffix, lanes + i, (int64_t)LANES / 4); \
      } \
      result = COMBINE_FOUR(kind##_##wide_suffix, quarters, (int64_t)1); \
    } \
    for (; done < count; done++) { \
      result = kind##_##wide_suffix(result, input[done]); \
    } \
    total->member = kind##_##wide_suffix(total->member, result); \
  } \
  VECTORISED static void kind##_columns_##T(Total *totals, const void *data, int64_t rows, int64_t columns, \
                                            int64_t row_stride) { \
    typedef Wide Result; \
    Result *results = &totals->member; \
    int64_t row = 0; \
    for (; row + 4 <= rows; row += 4) { \
      const T *input = (const T *)data + row * row_stride; \
      _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) { \
        results[i] = kind##_##wide_suffix(results[i], COMBINE_FOUR(kind##_##suffix, input + i, row_stride)); \
      } \
    } \
    for (; row < rows; row++) { \
      const T *input = (const T *)data + row * row_stride; \
      _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) { \
        results[i] = kind##_##wide_suffix(results[i], input[i]); \
      } \
    } \
  } \
  static const Accumulator kind##_accumulator_##T = {{.member = (start)}, kind##_run_##T, kind##_columns_##T};

#define DEFINE_ACCUMULATORS(kind, real_start, integer_start) \
  DEFINE_ACCUMULATOR(kind, float, float, double, real, double, real_start) \
  DEFINE_ACCUMULATOR(kind, double, double, double, real, double, real_start) \
  DEFINE_ACCUMULATOR(kind, int64_t, integer, int64_t, integer, integer, integer_start) \
  static const Accumulator *const kind##_accumulators[DTYPE_COUNT] = {[DTYPE_FLOAT32] = &kind##_accumulator_float, \
                                                                      [DTYPE_FLOAT64] = &kind##_accumulator_double, \
                                                                      [DTYPE_INT64] = &kind##_accumulator_int64_t};
DEFINE_ACCUMULATORS(add, 0, 0)
DEFINE_ACCUMULATORS(max, -INFINITY, INT64_MIN)
DEFINE_ACCUMULATORS(min, INFINITY, INT64_MAX)

const Accumulator *accumulator_for(Reduction reduction, DType arithmetic) {
  if (reduction == REDUCE_SUM) {
    return add_accumulators[arithmetic];
  }
  return reduction == REDUCE_MAX || reduction == REDUCE_ARGMAX ? max_accumulators[arithmetic]
                                                               : min_accumulators[arithmetic];
}
