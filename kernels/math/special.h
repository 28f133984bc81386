// The functions of the special formulas. Valid as C and as CUDA C++.
//
// SPECIAL(name, ...) is the C library's function of that name, but for floats on a CPU, which have forms here that
// vectorise. These are within 8 units in the last place, and treat NaN and the infinities as C does.
#ifndef DDP_KERNELS_MATH_SPECIAL_H
#define DDP_KERNELS_MATH_SPECIAL_H

#include "kernels/math/gamma.h"
#include "kernels/math/sampling.h"
#include "kernels/math/scalar.h"

#define SPECIAL(name, ...) (sizeof(T) == sizeof(float) ? (T)FLOAT_FUNCTION(name)(__VA_ARGS__) : (T)name(__VA_ARGS__))
#define BY_TYPE(name, ...) (sizeof(T) == sizeof(float) ? (T)name##_float(__VA_ARGS__) : (T)name##_double(__VA_ARGS__))

// ---- Exponentials and hyperbolic functions ----

SCALAR float elementary_exp2(float x) {
  float bounded = x > 129 ? 129 : x;
  bounded = bounded < -151 ? -151 : bounded;
  float shifted = bounded + FLOAT_ROUNDER;
  int32_t exponent;
  float p = split_exponential((bounded - (shifted - FLOAT_ROUNDER)) * (float)M_LN2, &exponent);
  exponent = (int32_t)((uint32_t)exponent + bits_of_float(shifted) - bits_of_float(FLOAT_ROUNDER));
  return (1 + p) * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
}

// Both start from half the argument, whose exponential is finite wherever the result is.
SCALAR float elementary_sinh(float x) {
  float less_one = elementary_expm1(0.5F * fabsf(x)), root = less_one + 1;
  float result = copysignf(0.5F * less_one * (less_one + 2) * (1 + 1 / (root * root)), x);
  return fabsf(x) < 1e-10F ? x : result;
}

SCALAR float elementary_cosh(float x) {
  float root = elementary_exp(0.5F * fabsf(x)), half = 0.5F * root * root;
  return half + 0.25F / half;
}

// Beyond this, x^2 + 1 is x^2, and the inverses are log(2x).
#define HYPERBOLIC_FAR 1e9F

SCALAR float elementary_asinh(float x) {
  float a = fabsf(x), near = a + a * a / (1 + sqrtf(1 + a * a));
  return copysignf(elementary_log1p(a > HYPERBOLIC_FAR ? a : near) + (a > HYPERBOLIC_FAR ? (float)M_LN2 : 0), x);
}

SCALAR float elementary_acosh(float x) {
  float t = x - 1, near = t + sqrtf(t * (t + 2));
  float result = elementary_log1p(x > HYPERBOLIC_FAR ? x : near) + (x > HYPERBOLIC_FAR ? (float)M_LN2 : 0);
  return x < 1 ? NAN : result;
}

SCALAR float elementary_atanh(float x) { return copysignf(0.5F * elementary_log1p(2 * fabsf(x) / (1 - fabsf(x))), x); }

// ---- Angles ----

SCALAR float elementary_tan(float x) { return far_sin(x) / far_cos(x); }

// The angle of a point in the first quadrant that is neither the origin nor far out. It is brought to within a
// sixteenth of a turn of an axis or of the diagonal, where the series is short.
SCALAR float quadrant_angle(float y, float x) {
  float low = y > x ? x : y, high = y > x ? y : x;
  bool is_diagonal = low > 0.41421356F * high;
  float u = (is_diagonal ? low - high : low) / (is_diagonal ? low + high : high), z = u * u;
  float tail = 1.0F / 9 + z * (-1.0F / 11 + z * (1.0F / 13 + z * (-1.0F / 15 + z * (1.0F / 17))));
  float angle =
      (is_diagonal ? (float)M_PI_4 : 0) + (u + u * z * (-1.0F / 3 + z * (1.0F / 5 + z * (-1.0F / 7 + z * tail))));
  return y > x ? (float)M_PI_2 - angle : angle;
}

SCALAR float elementary_atan(float x) { return copysignf(quadrant_angle(fabsf(x), 1), x); }
SCALAR float elementary_asin(float x) { return copysignf(quadrant_angle(fabsf(x), sqrtf((1 - x) * (1 + x))), x); }

SCALAR float elementary_acos(float x) {
  float angle = quadrant_angle(sqrtf((1 - x) * (1 + x)), fabsf(x));
  return x < 0 ? (float)M_PI - angle : angle;
}

SCALAR float elementary_atan2(float y, float x) {
  float scale = fabsf(x) > 1e30F ? 0.25F : fabsf(x) < 1e-30F && fabsf(y) < 1e-30F ? 1e10F : 1;
  float angle = quadrant_angle(fabsf(y) * scale, fabsf(x) * scale);
  angle = fabsf(y) == fabsf(x) ? (x == 0 ? 0 : (float)M_PI_4) : angle;
  return copysignf(copysignf(1, x) < 0 ? (float)M_PI - angle : angle, y);
}

SCALAR float elementary_hypot(float x, float y) {
  float result = (float)sqrt((double)x * x + (double)y * y);
  return fabsf(x) == INFINITY || fabsf(y) == INFINITY ? INFINITY : result;
}

// The derivative of sinc at angle / pi. Near 0 the exact form cancels to noise, so its series takes over.
#define DEFINE_SINC_DERIVATIVE(T, near) \
  SCALAR T sinc_derivative_##T(T angle) { \
    T z = angle * angle, exact = (cos_##T(angle) - sin_##T(angle) / angle) / angle; \
    T series = angle * ((T)-1 / 3 + z * ((T)1 / 30 + z * ((T)-1 / 840 + z * ((T)1 / 45360)))); \
    return (T)M_PI * (z < (near) ? series : exact); \
  }
DEFINE_SINC_DERIVATIVE(float, 0.5F)
DEFINE_SINC_DERIVATIVE(double, 0.01)
#undef DEFINE_SINC_DERIVATIVE

// ---- The error function ----

// The coefficients are a minimax fit of erfc(x) * exp(x^2) / t. The exponential would magnify the rounding of x^2.
SCALAR float elementary_erfc(float x) {
  float a = fabsf(x) > 11 ? 11 : fabsf(x), t = 2 / (2 + a), u = t - 0.5F, square = a * a;
  float high = -0.10296334F + u * (0.0973740439F + u * (0.0464858026F + u * (-0.06773474F + u * 0.011987614F)));
  float fit =
      0.510791357F + u * (0.687160925F + u * (0.55894304F + u * (0.145743606F + u * (-0.172022558F + u * high))));
  float tail = t * fit * (1 - (float)((double)a * a - square)) * elementary_exp(-square);
  return x < 0 ? 2 - tail : tail;
}

// Minimax fits of erfinv(y) / y: in w = -log(1 - y^2) up to 6.25, and in its root beyond.
SCALAR float erfinv_float(float y) {
  float w = -log_float((1 - y) * (1 + y)), u = w - 3, v = sqrtf(w) - 3.25F;
  float near =
      0.00019572315F + u * (-1.18561211e-05F + u * (-1.91510012e-06F + u * (3.3005405e-07F + u * -3.35144741e-09F)));
  near = 1.62354231F + u * (0.241632008F + u * (-0.00573919037F + u * (-0.000838456803F + u * near)));
  float far = 0.00249824453F + v * (-0.00174429867F + v * (0.00094318265F + v * -0.000243678705F));
  far = 3.08388562F + v * (1.00525844F + v * (0.00537010188F + v * (-0.00374077735F + v * far)));
  return y * (w < 6.25F ? near : w == INFINITY ? w : far);
}

// Winitzki's approximation, which has three digits, and steps of Halley's method, each of which triples them.
PORTABLE double erfinv_double(double y) {
  double size = fabs(y);
  if (!(size < 1)) {
    return size == 1 ? y * INFINITY : NAN;
  }
  double logarithm = log((1 - size) * (1 + size)), middle = 2 / (M_PI * 0.147) + logarithm / 2;
  double x = size < 1e-3 ? size / M_2_SQRTPI : sqrt(sqrt(middle * middle - logarithm / 0.147) - middle);
  for (int step = 0; step < 3; step++) {
    double error = size > 0.9 ? (1 - size) - erfc(x) : erf(x) - size;
    x -= error / (M_2_SQRTPI * exp(-x * x) + x * error);
  }
  return copysign(x, y);
}

// ---- Division with a remainder ----

// Long division in doubles, 47 bits at a time, which fma keeps exact. Six steps span all floats.
SCALAR float elementary_fmod(float x, float y) {
  double rest = fabsf(x), divisor = fabsf(y), inverse = 1 / divisor;
  rest = fma(rint(rest * (inverse * 0x1p-235)), divisor * -0x1p235, rest);
  rest = fma(rint(rest * (inverse * 0x1p-188)), divisor * -0x1p188, rest);
  rest = fma(rint(rest * (inverse * 0x1p-141)), divisor * -0x1p141, rest);
  rest = fma(rint(rest * (inverse * 0x1p-94)), divisor * -0x1p94, rest);
  rest = fma(rint(rest * (inverse * 0x1p-47)), divisor * -0x1p47, rest);
  rest = fma(rint(rest * inverse), -divisor, rest);
  float result = copysignf((float)(rest + (rest < 0 ? divisor : 0)), x);
  return fabsf(x) < fabsf(y) ? x : result;
}

// `rest` is the remainder of the quotient that is rounded towards zero.
#define IS_ROUNDED_UP(rest, divisor) ((rest) != 0 && ((rest) < 0) != ((divisor) < 0))

#define DEFINE_FLOORED(T) \
  SCALAR T floored_remainder_##T(T rest, T divisor) { return IS_ROUNDED_UP(rest, divisor) ? rest + divisor : rest; } \
  SCALAR T floored_quotient_##T(T dividend, T divisor, T rest) { \
    T quotient = round_##T((dividend - rest) / divisor) - (IS_ROUNDED_UP(rest, divisor) ? (T)1 : (T)0); \
    return divisor == 0 ? dividend / divisor : quotient; \
  }
DEFINE_FLOORED(float)
DEFINE_FLOORED(double)
#undef DEFINE_FLOORED

// The operators report a divisor of 0. The least integer over -1 wraps around.
SCALAR int64_t truncated_quotient(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? neg_integer(a) : a / b; }
SCALAR int64_t truncated_remainder(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
SCALAR int64_t floored_remainder_integer(int64_t rest, int64_t b) { return IS_ROUNDED_UP(rest, b) ? rest + b : rest; }

#endif
