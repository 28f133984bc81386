// Random numbers as a function of (key, draw number, element). Valid as C and as CUDA C++.
//
// Philox4x32-10 (Salmon et al., 2011) turns block j of a draw into four words. They make elements 4j to 4j + 3 of a
// narrow draw, which is computed in float, or elements 2j and 2j + 1 of a wide one, computed in double or int64.
#ifndef DDP_KERNELS_MATH_RANDOM_H
#define DDP_KERNELS_MATH_RANDOM_H

#include "kernels/math/elements.h"
#include "kernels/primitives.h"

enum { PHILOX_WORDS = 4, PHILOX_ROUNDS = 10 };

typedef struct PhiloxBlock {
  uint32_t a, b, c, d;
} PhiloxBlock;

#define PHILOX_FIRST_FACTOR 0xD2511F53U
#define PHILOX_SECOND_FACTOR 0xCD9E8D57U

SCALAR uint32_t philox_low_key(uint64_t key, uint32_t round) { return (uint32_t)key + round * 0x9E3779B9U; }
SCALAR uint32_t philox_high_key(uint64_t key, uint32_t round) { return (uint32_t)(key >> 32) + round * 0xBB67AE85U; }

// The counter is (block, draw number), low words first.
SCALAR PhiloxBlock philox(RandomDraw draw, uint64_t block) {
  PhiloxBlock state = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)draw.number, (uint32_t)(draw.number >> 32)};
  for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
    uint64_t first = (uint64_t)state.a * PHILOX_FIRST_FACTOR;
    uint64_t second = (uint64_t)state.c * PHILOX_SECOND_FACTOR;
    state.a = (uint32_t)(second >> 32) ^ state.b ^ philox_low_key(draw.key, round);
    state.c = (uint32_t)(first >> 32) ^ state.d ^ philox_high_key(draw.key, round);
    state.b = (uint32_t)second;
    state.d = (uint32_t)first;
  }
  return state;
}

// Which element of the draw goes to this place of the array.
SCALAR int64_t draw_position(DrawPart part, int64_t place) {
  return part.length ? part.first + place / part.length * part.period + place % part.length : place;
}

// The type that a draw is computed in.
PORTABLE DType random_arithmetic(Distribution distribution, DType dtype) {
  if (distribution == RANDOM_INTEGER) {
    return DTYPE_INT64;
  }
  return dtype == DTYPE_FLOAT64 || dtype == DTYPE_INT32 || dtype == DTYPE_INT64 ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
}

// The largest value of `dtype` below `high`. A uniform draw stops there, or rounding could carry it up to `high`.
PORTABLE double random_uniform_ceiling(DType dtype, double low, double high) {
  if (high <= low) {
    return high;
  }
  if (dtype == DTYPE_FLOAT16 || dtype == DTYPE_BFLOAT16) {
    bool is_brain = dtype == DTYPE_BFLOAT16;
    uint16_t stored = is_brain ? encode_bfloat16_double(high) : encode_float16_double(high);
    double nearest = is_brain ? float_of_bfloat16(stored) : float_of_float16(stored);
    if (nearest >= high) {
      stored = (uint16_t)(nearest > 0 ? stored - 1U : (stored | 0x8000U) + 1U);
    }
    return is_brain ? float_of_bfloat16(stored) : float_of_float16(stored);
  }
  if (random_arithmetic(RANDOM_UNIFORM, dtype) == DTYPE_FLOAT64) {
    return nextafter(high, -(double)INFINITY);
  }
  return (float)high < high ? (float)high : nextafterf((float)high, -INFINITY);
}

SCALAR uint64_t join_words(uint32_t low, uint32_t high) { return ((uint64_t)high << 32) | low; }

// In [0, 1).
SCALAR float unit_float(uint32_t word) { return (float)(int32_t)(word >> 8) * 0x1p-24F; }
SCALAR double unit_double(uint64_t word) { return (double)(int64_t)(word >> 11) * 0x1p-53; }

// For angles up to a right angle either way.
SCALAR float sine_series(float r) {
  float z = r * r;
  float high = 1.0F / 362880 + z * (-1.0F / 39916800 + z * (1.0F / 6227020800.0F));
  return r + r * z * (-1.0F / 6 + z * (1.0F / 120 + z * (-1.0F / 5040 + z * high)));
}

// Box and Muller's transform: two words make two independent standard normal numbers.
SCALAR void normal_pair_float(uint32_t first, uint32_t second, float *x, float *y) {
  float radius = sqrtf(-2 * math_log(((float)(int32_t)(first >> 1) + 0.5F) * 0x1p-31F));
  float turns = unit_float(second) - 0.5F;
  float mirrored = copysignf(0.5F, turns) - turns;
  *x = radius * sine_series((float)TWO_PI * (0.25F - fabsf(turns)));
  *y = radius * sine_series((float)TWO_PI * (fabsf(turns) > 0.25F ? mirrored : turns));
}

SCALAR void normal_pair_double(uint64_t first, uint64_t second, double *x, double *y) {
  double radius = sqrt(-2 * log(1 - unit_double(first)));
  double angle = TWO_PI * (unit_double(second) - 0.5);
  *x = radius * cos(angle);
  *y = radius * sin(angle);
}

// random_pair_T makes two neighbouring elements from their two words.
#define DEFINE_RANDOM_PAIR(T, Word) \
  SCALAR void random_pair_##T(Distribution distribution, T a, T b, T ceiling, const Word words[2], T values[2]) { \
    if (distribution == RANDOM_NORMAL) { \
      T x; \
      T y; \
      normal_pair_##T(words[0], words[1], &x, &y); \
      values[0] = a + b * x; \
      values[1] = a + b * y; \
      return; \
    } \
    for (int i = 0; i < 2; i++) { \
      T unit = unit_##T(words[i]); \
      T uniform = a + (b - a) * unit; \
      values[i] = distribution == RANDOM_BERNOULLI ? (unit < a ? b : 0) : (uniform > ceiling ? ceiling : uniform); \
    } \
  }
DEFINE_RANDOM_PAIR(float, uint32_t)
DEFINE_RANDOM_PAIR(double, uint64_t)
#undef DEFINE_RANDOM_PAIR

SCALAR int64_t random_integer(int64_t low, int64_t high, uint64_t word) {
  uint64_t span = (uint64_t)high - (uint64_t)low + 1;
  return add_integer(low, (int64_t)(span == 0 ? word : word % span));
}

#endif
