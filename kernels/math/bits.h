// The bit patterns of real numbers, and the two 16-bit formats. Valid as C and as CUDA C++.
//
// Nothing here branches, so loops over it vectorise. Narrowing rounds to the nearest, ties to even.
#ifndef DDP_KERNELS_MATH_BITS_H
#define DDP_KERNELS_MATH_BITS_H

#include <string.h>

#include "kernels/array.h"

// A scalar function becomes part of the loop that calls it, and is compiled for that loop's processor.
#define SCALAR PORTABLE __attribute__((always_inline))

#define DEFINE_REINTERPRETATION(name, To, From) \
  SCALAR To name(From from) { \
    To to; \
    memcpy(&to, &from, sizeof to); \
    return to; \
  }
DEFINE_REINTERPRETATION(bits_of_float, uint32_t, float)
DEFINE_REINTERPRETATION(float_of_bits, float, uint32_t)
DEFINE_REINTERPRETATION(bits_of_double, uint64_t, double)
DEFINE_REINTERPRETATION(double_of_bits, double, uint64_t)
#undef DEFINE_REINTERPRETATION

#define FLOAT_SIGN 0x80000000U
#define FLOAT_INFINITY 0x7f800000U

// float16's exponent has a bias of 15 and float32's of 127.
#define FLOAT16_REBIAS (112U << 23)

SCALAR float float_of_bfloat16(uint16_t stored) { return float_of_bits((uint32_t)stored << 16); }

SCALAR float rounded_to_bfloat16(float value) {
  uint32_t bits = bits_of_float(value);
  uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) & 0xffff0000U;
  uint32_t is_nan = -(uint32_t)(value != value); // A choice here would keep GCC from vectorising what follows.
  return float_of_bits((rounded & ~is_nan) | (0x7fc00000U & is_nan));
}

SCALAR uint16_t bfloat16_of_float(float value) {
  uint32_t bits = bits_of_float(value);
  uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  return (uint16_t)(value != value ? 0x7fc0U : rounded);
}

SCALAR float float_of_float16(uint16_t stored) {
  uint32_t magnitude = stored & 0x7fffU;
  uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * (1.0F / (1 << 24)));
  uint32_t bits = magnitude < 0x400U ? subnormal : (magnitude << 13) + FLOAT16_REBIAS;
  bits |= magnitude >= 0x7c00U ? FLOAT_INFINITY : 0U;
  return float_of_bits(bits | ((stored & 0x8000U) << 16));
}

SCALAR uint16_t float16_of_float(float value) {
  uint32_t sign = bits_of_float(value) & FLOAT_SIGN;
  uint32_t magnitude = bits_of_float(value) & ~FLOAT_SIGN;
  uint32_t normal = (magnitude - FLOAT16_REBIAS + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  // Floats just above a half are spaced as float16's subnormals are, so the addition does the rounding.
  uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + 0.5F) - bits_of_float(0.5F);
  uint32_t bits = magnitude < FLOAT16_REBIAS + (1U << 23) ? subnormal : normal;
  bits = bits < 0x7c00U ? bits : 0x7c00U;
  bits |= magnitude > FLOAT_INFINITY ? 0x200U : 0U;
  return (uint16_t)(bits | (sign >> 16));
}

#endif
