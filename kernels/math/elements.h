// How each dtype is stored, and converted to and from the arithmetic types. Valid as C and as CUDA C++.
//
// A real becomes an integer by rounding towards 0. One that is too large gives the nearest int32 or int64, and NaN
// gives 0. Integers wrap around to fit, as does anything that goes into a uint8. All but 0 is true.
#ifndef DDP_KERNELS_MATH_ELEMENTS_H
#define DDP_KERNELS_MATH_ELEMENTS_H

#include "kernels/math/scalar.h"

// A row is (name, DType, stored type, arithmetic type), and then whatever else the caller passes.
// clang-format off
#define ELEMENT_TYPES(X, ...) \
  X(boolean,  DTYPE_BOOL,     uint8_t,  int64_t, __VA_ARGS__) \
  X(uint8,    DTYPE_UINT8,    uint8_t,  int64_t, __VA_ARGS__) \
  X(int32,    DTYPE_INT32,    int32_t,  int64_t, __VA_ARGS__) \
  X(int64,    DTYPE_INT64,    int64_t,  int64_t, __VA_ARGS__) \
  X(float16,  DTYPE_FLOAT16,  uint16_t, float,   __VA_ARGS__) \
  X(bfloat16, DTYPE_BFLOAT16, uint16_t, float,   __VA_ARGS__) \
  X(float32,  DTYPE_FLOAT32,  float,    float,   __VA_ARGS__) \
  X(float64,  DTYPE_FLOAT64,  double,   double,  __VA_ARGS__)
// clang-format on

// 2^31 and 2^63, which every real type holds exactly.
#define INT32_BOUND 2147483648.0F
#define INT64_BOUND 9223372036854775808.0F

// encode_NAME_T(value) is the stored form of a T.
#define DEFINE_SATURATION(name, Stored, T, bound, largest) \
  SCALAR Stored encode_##name##_##T(T value) { \
    Stored inside = (Stored)(math_abs(value) < (bound) ? value : 0); \
    return value >= (bound) ? (largest) : (value <= -(bound) ? -1 - (largest) : inside); \
  }
DEFINE_SATURATION(int32, int32_t, float, INT32_BOUND, INT32_MAX)
DEFINE_SATURATION(int32, int32_t, double, INT32_BOUND, INT32_MAX)
DEFINE_SATURATION(int64, int64_t, float, INT64_BOUND, INT64_MAX)
DEFINE_SATURATION(int64, int64_t, double, INT64_BOUND, INT64_MAX)
#undef DEFINE_SATURATION
SCALAR int32_t encode_int32_int64_t(int64_t value) { return (int32_t)value; }
SCALAR int64_t encode_int64_int64_t(int64_t value) { return value; }

#define DEFINE_ENCODERS(T) \
  SCALAR uint8_t encode_boolean_##T(T value) { return value != 0; } \
  SCALAR uint8_t encode_uint8_##T(T value) { return (uint8_t)encode_int32_##T(value); } \
  SCALAR uint16_t encode_float16_##T(T value) { return float16_of_float((float)value); } \
  SCALAR uint16_t encode_bfloat16_##T(T value) { return bfloat16_of_float((float)value); } \
  SCALAR float encode_float32_##T(T value) { return (float)value; } \
  SCALAR double encode_float64_##T(T value) { return (double)value; }
DEFINE_ENCODERS(float)
DEFINE_ENCODERS(double)
DEFINE_ENCODERS(int64_t)
#undef DEFINE_ENCODERS

// decode_NAME_T(stored) is its value as a T.
#define DEFINE_WHOLE_DECODERS(name, Stored) \
  SCALAR float decode_##name##_float(Stored stored) { return (float)stored; } \
  SCALAR double decode_##name##_double(Stored stored) { return (double)stored; } \
  SCALAR int64_t decode_##name##_int64_t(Stored stored) { return stored; }
DEFINE_WHOLE_DECODERS(boolean, uint8_t)
DEFINE_WHOLE_DECODERS(uint8, uint8_t)
DEFINE_WHOLE_DECODERS(int32, int32_t)
DEFINE_WHOLE_DECODERS(int64, int64_t)
#undef DEFINE_WHOLE_DECODERS

#define DEFINE_REAL_DECODERS(name, Stored, T, value) \
  SCALAR float decode_##name##_float(Stored stored) { return (float)(value); } \
  SCALAR double decode_##name##_double(Stored stored) { return (double)(value); } \
  SCALAR int64_t decode_##name##_int64_t(Stored stored) { return encode_int64_##T(value); }
DEFINE_REAL_DECODERS(float16, uint16_t, float, float_of_float16(stored))
DEFINE_REAL_DECODERS(bfloat16, uint16_t, float, float_of_bfloat16(stored))
DEFINE_REAL_DECODERS(float32, float, float, stored)
DEFINE_REAL_DECODERS(float64, double, double, stored)
#undef DEFINE_REAL_DECODERS

#endif
