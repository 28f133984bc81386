#include "kernels/cpu/reduce/accumulators.h"

#include "kernels/cpu/parallel.h"
#include "kernels/math/scalar.h"

enum { LANES = 16 };

#define FOLD_FOUR(combine, data, stride) \
  combine(combine((data)[0], (data)[stride]), combine((data)[2 * (stride)], (data)[3 * (stride)]))

// Only a few elements are combined in T before they reach the wide total, which keeps sums accurate.
#define DEFINE_FOLD(kind, T, suffix, Wide, member, wide_suffix, start) \
  VECTORISED static void kind##_run_##T(Total *total, const void *data, int64_t count) { \
    const T *input = data; \
    Wide result = (start); \
    int64_t done = 0; \
    if (count >= LANES) { \
      T lanes[LANES]; \
      _Pragma("omp simd") for (int i = 0; i < LANES; i++) { lanes[i] = input[i]; } \
      for (done = LANES; done + 4 * (int64_t)LANES <= count; done += 4 * (int64_t)LANES) { \
        _Pragma("omp simd") for (int i = 0; i < LANES; i++) { \
          lanes[i] = kind##_##suffix(lanes[i], FOLD_FOUR(kind##_##suffix, input + done + i, (int64_t)LANES)); \
        } \
      } \
      for (; done + LANES <= count; done += LANES) { \
        _Pragma("omp simd") for (int i = 0; i < LANES; i++) { lanes[i] = kind##_##suffix(lanes[i], input[done + i]); } \
      } \
      T quarters[LANES / 4]; \
      _Pragma("omp simd") for (int i = 0; i < LANES / 4; i++) { \
        quarters[i] = FOLD_FOUR(kind##_##suffix, lanes + i, (int64_t)LANES / 4); \
      } \
      result = FOLD_FOUR(kind##_##wide_suffix, quarters, (int64_t)1); \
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
        results[i] = kind##_##wide_suffix(results[i], FOLD_FOUR(kind##_##suffix, input + i, row_stride)); \
      } \
    } \
    for (; row < rows; row++) { \
      const T *input = (const T *)data + row * row_stride; \
      _Pragma("omp simd") for (int64_t i = 0; i < columns; i++) { \
        results[i] = kind##_##wide_suffix(results[i], input[i]); \
      } \
    } \
  } \
  static const Fold kind##_fold_##T = {{.member = (start)}, kind##_run_##T, kind##_columns_##T};

#define DEFINE_FOLDS(kind, real_start, integer_start) \
  DEFINE_FOLD(kind, float, float, double, real, double, real_start) \
  DEFINE_FOLD(kind, double, double, double, real, double, real_start) \
  DEFINE_FOLD(kind, int64_t, integer, int64_t, integer, integer, integer_start) \
  static const Fold *const kind##_folds[DTYPE_COUNT] = {[DTYPE_FLOAT32] = &kind##_fold_float, \
                                                        [DTYPE_FLOAT64] = &kind##_fold_double, \
                                                        [DTYPE_INT64] = &kind##_fold_int64_t};
DEFINE_FOLDS(add, 0, 0)
DEFINE_FOLDS(max, -INFINITY, INT64_MIN)
DEFINE_FOLDS(min, INFINITY, INT64_MAX)

const Fold *fold_for(Reduction reduction, DType arithmetic) {
  if (reduction == REDUCE_SUM) {
    return add_folds[arithmetic];
  }
  return reduction == REDUCE_MAX || reduction == REDUCE_ARGMAX ? max_folds[arithmetic] : min_folds[arithmetic];
}
