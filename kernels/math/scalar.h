// The math_ functions that formulas are written with, for float, double and, where it makes sense, int64_t.
// Valid as C and as CUDA C++.
//
// Integers wrap around. math_max and math_min return NaN if either side is NaN. math_round takes halves to even.
// math_flushed_exp and math_sigmoid may give 0 for a float below 1e-38.
#ifndef DDP_KERNELS_MATH_SCALAR_H
#define DDP_KERNELS_MATH_SCALAR_H

#include "kernels/math/elementary.h"

// A GPU has instructions for these; a CPU needs forms that vectorise.
#ifdef __CUDA_ARCH__
#define FLOAT_FUNCTION(name) name##f
#define FLUSHED_EXP expf
#define NORMAL_CDF_OF_FLOAT(x) (0.5F + 0.5F * erff((x)*0.707106781F))
#else
#define FLOAT_FUNCTION(name) elementary_##name
#define FLUSHED_EXP elementary_flushed_exp
#define NORMAL_CDF_OF_FLOAT elementary_normal_cdf
#endif
#define NORMAL_CDF_OF_DOUBLE(x) (0.5 + 0.5 * erf((x)*0.7071067811865476))

#define DEFINE_UNARY(name, of_float, of_double) \
  SCALAR float name##_float(float a) { return of_float(a); } \
  SCALAR double name##_double(double a) { return of_double(a); }
DEFINE_UNARY(exp, FLOAT_FUNCTION(exp), exp)
DEFINE_UNARY(flushed_exp, FLUSHED_EXP, exp)
DEFINE_UNARY(expm1, FLOAT_FUNCTION(expm1), expm1)
DEFINE_UNARY(log, FLOAT_FUNCTION(log), log)
DEFINE_UNARY(log1p, FLOAT_FUNCTION(log1p), log1p)
DEFINE_UNARY(sin, FLOAT_FUNCTION(sin), sin)
DEFINE_UNARY(cos, FLOAT_FUNCTION(cos), cos)
DEFINE_UNARY(tanh, FLOAT_FUNCTION(tanh), tanh)
DEFINE_UNARY(erf, FLOAT_FUNCTION(erf), erf)
DEFINE_UNARY(normal_cdf, NORMAL_CDF_OF_FLOAT, NORMAL_CDF_OF_DOUBLE)
DEFINE_UNARY(sqrt, sqrtf, sqrt)
DEFINE_UNARY(abs, fabsf, fabs)
DEFINE_UNARY(floor, floorf, floor)
DEFINE_UNARY(ceil, ceilf, ceil)
DEFINE_UNARY(round, rintf, rint)
#undef DEFINE_UNARY

SCALAR float pow_float(float a, float b) { return FLOAT_FUNCTION(pow)(a, b); }
SCALAR double pow_double(double a, double b) { return pow(a, b); }

// The tests give 0 or 1 as a T, and max and min subtract a NaN rather than choose it: other forms do not vectorise.
#define DEFINE_REAL_FUNCTIONS(T) \
  SCALAR T neg_##T(T a) { return -a; } \
  SCALAR T add_##T(T a, T b) { return a + b; } \
  SCALAR T sub_##T(T a, T b) { return a - b; } \
  SCALAR T mul_##T(T a, T b) { return a * b; } \
  SCALAR T sigmoid_##T(T a) { return 1 / (1 + flushed_exp_##T(-a)); } \
  SCALAR T isnan_##T(T a) { return a != a ? 1 : 0; } \
  SCALAR T isfinite_##T(T a) { return abs_##T(a) < INFINITY ? 1 : 0; } \
  SCALAR T max_##T(T a, T b) { return (a > b ? a : b) - (a != a ? a : 0); } \
  SCALAR T min_##T(T a, T b) { return (a < b ? a : b) - (a != a ? a : 0); }
DEFINE_REAL_FUNCTIONS(float)
DEFINE_REAL_FUNCTIONS(double)
#undef DEFINE_REAL_FUNCTIONS

SCALAR int64_t add_integer(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
SCALAR int64_t sub_integer(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
SCALAR int64_t mul_integer(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
SCALAR int64_t neg_integer(int64_t a) { return sub_integer(0, a); }
SCALAR int64_t abs_integer(int64_t a) { return a < 0 ? neg_integer(a) : a; }
SCALAR int64_t max_integer(int64_t a, int64_t b) { return a > b ? a : b; }
SCALAR int64_t min_integer(int64_t a, int64_t b) { return a < b ? a : b; }
SCALAR int64_t floor_integer(int64_t a) { return a; }
SCALAR int64_t ceil_integer(int64_t a) { return a; }
SCALAR int64_t round_integer(int64_t a) { return a; }
SCALAR int64_t isnan_integer(int64_t a) { return (void)a, 0; }
SCALAR int64_t isfinite_integer(int64_t a) { return (void)a, 1; }

// A negative power is rounded towards 0.
SCALAR int64_t pow_integer(int64_t base, int64_t power) {
  if (power < 0 && base != 1 && base != -1) {
    return 0;
  }
  int64_t result = 1;
  for (uint64_t rest = (uint64_t)power; rest != 0; rest >>= 1) {
    result = rest & 1U ? mul_integer(result, base) : result;
    base = mul_integer(base, base);
  }
  return result;
}

// The type of the first argument picks the function: by overloading in C++, by _Generic in C.
#ifdef __cplusplus
#define OVERLOAD_UNARY(name, T, suffix) \
  SCALAR T math_##name(T a) { return name##_##suffix(a); }
#define OVERLOAD_BINARY(name, T, suffix) \
  SCALAR T math_##name(T a, T b) { return name##_##suffix(a, b); }
#define FOR_REAL(OVERLOAD, name) OVERLOAD(name, float, float) OVERLOAD(name, double, double)
#define FOR_ANY(OVERLOAD, name) FOR_REAL(OVERLOAD, name) OVERLOAD(name, int64_t, integer)
FOR_REAL(OVERLOAD_UNARY, exp)
FOR_REAL(OVERLOAD_UNARY, flushed_exp)
FOR_REAL(OVERLOAD_UNARY, expm1)
FOR_REAL(OVERLOAD_UNARY, log)
FOR_REAL(OVERLOAD_UNARY, log1p)
FOR_REAL(OVERLOAD_UNARY, sqrt)
FOR_REAL(OVERLOAD_UNARY, sin)
FOR_REAL(OVERLOAD_UNARY, cos)
FOR_REAL(OVERLOAD_UNARY, tanh)
FOR_REAL(OVERLOAD_UNARY, sigmoid)
FOR_REAL(OVERLOAD_UNARY, erf)
FOR_REAL(OVERLOAD_UNARY, normal_cdf)
FOR_ANY(OVERLOAD_UNARY, neg)
FOR_ANY(OVERLOAD_UNARY, abs)
FOR_ANY(OVERLOAD_UNARY, floor)
FOR_ANY(OVERLOAD_UNARY, ceil)
FOR_ANY(OVERLOAD_UNARY, round)
FOR_ANY(OVERLOAD_UNARY, isnan)
FOR_ANY(OVERLOAD_UNARY, isfinite)
FOR_ANY(OVERLOAD_BINARY, add)
FOR_ANY(OVERLOAD_BINARY, sub)
FOR_ANY(OVERLOAD_BINARY, mul)
FOR_ANY(OVERLOAD_BINARY, pow)
FOR_ANY(OVERLOAD_BINARY, max)
FOR_ANY(OVERLOAD_BINARY, min)
#else
#define FOR_REAL(name, a) _Generic((a), float : name##_float, double : name##_double)
#define FOR_ANY(name, a) _Generic((a), float : name##_float, double : name##_double, int64_t : name##_integer)
#define math_exp(a) FOR_REAL(exp, a)(a)
#define math_flushed_exp(a) FOR_REAL(flushed_exp, a)(a)
#define math_expm1(a) FOR_REAL(expm1, a)(a)
#define math_log(a) FOR_REAL(log, a)(a)
#define math_log1p(a) FOR_REAL(log1p, a)(a)
#define math_sqrt(a) FOR_REAL(sqrt, a)(a)
#define math_sin(a) FOR_REAL(sin, a)(a)
#define math_cos(a) FOR_REAL(cos, a)(a)
#define math_tanh(a) FOR_REAL(tanh, a)(a)
#define math_sigmoid(a) FOR_REAL(sigmoid, a)(a)
#define math_erf(a) FOR_REAL(erf, a)(a)
#define math_normal_cdf(a) FOR_REAL(normal_cdf, a)(a)
#define math_neg(a) FOR_ANY(neg, a)(a)
#define math_abs(a) FOR_ANY(abs, a)(a)
#define math_floor(a) FOR_ANY(floor, a)(a)
#define math_ceil(a) FOR_ANY(ceil, a)(a)
#define math_round(a) FOR_ANY(round, a)(a)
#define math_isnan(a) FOR_ANY(isnan, a)(a)
#define math_isfinite(a) FOR_ANY(isfinite, a)(a)
#define math_add(a, b) FOR_ANY(add, a)(a, b)
#define math_sub(a, b) FOR_ANY(sub, a)(a, b)
#define math_mul(a, b) FOR_ANY(mul, a)(a, b)
#define math_pow(a, b) FOR_ANY(pow, a)(a, b)
#define math_max(a, b) FOR_ANY(max, a)(a, b)
#define math_min(a, b) FOR_ANY(min, a)(a, b)
#endif

#endif
