#include "comm/transport/reduce.h"

#include <string.h>

#include "kernels/cpu/prefetch.h"
#include "kernels/math/bits.h"

enum { BLOCK = 1024 };

Span even_share(int64_t bytes, int rank, int ranks) {
  int64_t each = ((bytes + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES + ranks - 1) / ranks * CACHE_LINE_BYTES;
  int64_t start = each * rank < bytes ? each * rank : bytes;
  return (Span){start, each < bytes - start ? each : bytes - start};
}

Span piece_share(int64_t bytes, int rank, int ranks) {
  return piece_is_scattered(bytes, ranks) ? even_share(bytes, rank, ranks) : (Span){0, bytes};
}

#define EACH_ELEMENT(statement) \
  _Pragma("omp simd") for (int64_t i = 0; i < length; i++) { statement; }

#define AS_IS(value) (value)
#define REAL_SUM(a, b) ((a) + (b))
#define WRAPPING_SUM(a, b) ((uint64_t)(a) + (uint64_t)(b))
#define IS_NAN(value) ((value) != (value))
#define NEVER(value) false

// Works a block at a time in the arithmetic type T, so that narrow types are rounded once.
// clang-tidy takes any two OpenMP loops for clones.
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-branch-clone)
#define DEFINE_REDUCER(name, Stored, T, load, store, sum, is_nan) \
  VECTORISED static void name(const Transfer *transfer, void *result, const void *const *sources, int ranks, \
                              int64_t count) { \
    ReduceOp how = transfer->op; \
    T contributors = (T)transfer->contributors; \
    T total[BLOCK]; \
    for (int64_t start = 0; start < count; start += BLOCK) { \
      int64_t length = count - start < BLOCK ? count - start : BLOCK; \
      const Stored *next = (const Stored *)sources[0] + start; \
      EACH_ELEMENT(total[i] = load(next[i])) \
      for (int rank = 1; rank < ranks; rank++) { \
        next = (const Stored *)sources[rank] + start; \
        if (how == REDUCE_OP_MAX) { \
          EACH_ELEMENT(T value = load(next[i]); total[i] = value > total[i] || is_nan(value) ? value : total[i]) \
        } else if (how == REDUCE_OP_MIN) { \
          EACH_ELEMENT(T value = load(next[i]); total[i] = value < total[i] || is_nan(value) ? value : total[i]) \
        } else { \
          EACH_ELEMENT(total[i] = (T)sum(total[i], load(next[i]))) \
        } \
      } \
      Stored *written = (Stored *)result + start; \
      if (how == REDUCE_OP_MEAN) { \
        EACH_ELEMENT(written[i] = store((T)(total[i] / contributors))) \
      } else { \
        EACH_ELEMENT(written[i] = store(total[i])) \
      } \
    } \
  }
// NOLINTEND(bugprone-macro-parentheses,bugprone-branch-clone)

#define EITHER(a, b) ((a) | (b))

DEFINE_REDUCER(reduce_bits, uint8_t, uint8_t, AS_IS, AS_IS, EITHER, NEVER)
DEFINE_REDUCER(reduce_uint8, uint8_t, uint8_t, AS_IS, AS_IS, WRAPPING_SUM, NEVER)
DEFINE_REDUCER(reduce_int32, int32_t, int32_t, AS_IS, AS_IS, WRAPPING_SUM, NEVER)
DEFINE_REDUCER(reduce_int64, int64_t, int64_t, AS_IS, AS_IS, WRAPPING_SUM, NEVER)
DEFINE_REDUCER(reduce_float16, uint16_t, float, float_of_float16, float16_of_float, REAL_SUM, IS_NAN)
DEFINE_REDUCER(reduce_bfloat16, uint16_t, float, float_of_bfloat16, bfloat16_of_float, REAL_SUM, IS_NAN)
DEFINE_REDUCER(reduce_float32, float, float, AS_IS, AS_IS, REAL_SUM, IS_NAN)
DEFINE_REDUCER(reduce_float64, double, double, AS_IS, AS_IS, REAL_SUM, IS_NAN)

static void (*const reducers[DTYPE_COUNT])(const Transfer *, void *, const void *const *, int, int64_t) = {
    [DTYPE_BOOL] = reduce_bits,       [DTYPE_UINT8] = reduce_uint8,     [DTYPE_INT32] = reduce_int32,
    [DTYPE_INT64] = reduce_int64,     [DTYPE_FLOAT16] = reduce_float16, [DTYPE_BFLOAT16] = reduce_bfloat16,
    [DTYPE_FLOAT32] = reduce_float32, [DTYPE_FLOAT64] = reduce_float64,
};

void reduce_sources(const Transfer *transfer, void *result, const void *const *sources, int ranks, int64_t bytes) {
  if (transfer->op == REDUCE_OP_BROADCAST) {
    if (result != sources[transfer->root]) {
      memcpy(result, sources[transfer->root], (size_t)bytes);
    }
  } else if (transfer->op == REDUCE_OP_BITWISE_OR) {
    reduce_bits(transfer, result, sources, ranks, bytes);
  } else {
    reducers[transfer->dtype](transfer, result, sources, ranks, bytes / dtype_size(transfer->dtype));
  }
}

// The usual case of gradients. It takes a cache line of every rank at a time, so that the waits for all of them
// overlap.
VECTORISED static void add_float32_lines(void *const *results, int result_count, const void *const *sources, int ranks,
                                         int64_t bytes, float divisor) {
  typedef float HalfLine __attribute__((vector_size(CACHE_LINE_BYTES / 2), aligned(sizeof(float)), may_alias));
  int64_t done = 0;
  for (; done + CACHE_LINE_BYTES <= bytes; done += CACHE_LINE_BYTES) {
    const HalfLine *line = (const HalfLine *)((const char *)sources[0] + done);
    prefetch_to_write(line);
    HalfLine low = line[0], high = line[1];
    for (int rank = 1; rank < ranks; rank++) {
      line = (const HalfLine *)((const char *)sources[rank] + done);
      prefetch_to_write(line);
      low += line[0];
      high += line[1];
    }
    low /= divisor;
    high /= divisor;
    for (int at = 0; at < result_count; at++) {
      HalfLine *result = (HalfLine *)((char *)results[at] + done);
      result[0] = low;
      result[1] = high;
    }
  }
  for (int64_t i = done / (int64_t)sizeof(float); i < bytes / (int64_t)sizeof(float); i++) {
    float total = ((const float *)sources[0])[i];
    for (int rank = 1; rank < ranks; rank++) {
      total += ((const float *)sources[rank])[i];
    }
    for (int at = 0; at < result_count; at++) {
      ((float *)results[at])[i] = total / divisor;
    }
  }
}

void reduce_shared_sources(const Transfer *transfer, void *const *results, int result_count, const void *const *sources,
                           int ranks, int64_t bytes) {
  ReduceOp how = transfer->op;
  if (transfer->dtype == DTYPE_FLOAT32 && (how == REDUCE_OP_SUM || how == REDUCE_OP_MEAN)) {
    add_float32_lines(results, result_count, sources, ranks, bytes,
                      how == REDUCE_OP_MEAN ? (float)transfer->contributors : 1);
    return;
  }
  reduce_sources(transfer, results[0], sources, ranks, bytes);
  for (int at = 1; at < result_count; at++) {
    memcpy(results[at], results[0], (size_t)bytes);
  }
}
