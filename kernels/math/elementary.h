// The elementary functions in float32, as polynomials without branches. Valid as C and as CUDA C++.
//
// Unlike the C library's they vectorise, and give the same bits on every x86-64 processor, so ranks on different
// machines agree. Each is within 3 units in the last place, and treats NaN and the infinities as C does.
#ifndef DDP_KERNELS_MATH_ELEMENTARY_H
#define DDP_KERNELS_MATH_ELEMENTARY_H

#include <math.h>

#include "kernels/math/bits.h"

// ln 2 in two parts. The first has so few digits that its product with any exponent is exact.
#define LN2_HEAD 0.693145751953125F
#define LN2_TAIL 1.42860682e-6F

// Adding one of these rounds a number to an integer, which then lies in the last bits of the sum.
#define FLOAT_ROUNDER 12582912.0F
#define DOUBLE_ROUNDER 6755399441055744.0

SCALAR float power_of_two(int32_t exponent) { return float_of_bits(((uint32_t)exponent + 127U) << 23); }

// Returns p such that e^x = 2^exponent * (1 + p).
SCALAR float split_exponential(float x, int32_t *exponent) {
  float shifted = x * 1.44269504F + FLOAT_ROUNDER;
  float n = shifted - FLOAT_ROUNDER;
  float r = (x - n * LN2_HEAD) - n * LN2_TAIL;
  float square = r * r;
  float high = (1.0F / 24 + r * (1.0F / 120)) + square * (1.0F / 720 + r * (1.0F / 5040));
  *exponent = (int32_t)(bits_of_float(shifted) - bits_of_float(FLOAT_ROUNDER));
  return r + square * ((0.5F + r * (1.0F / 6)) + square * high);
}

SCALAR float elementary_exp(float x) {
  // Masked scores are common, and arithmetic that underflows is slow on many processors.
  bool vanishes = x < -104;
  float bounded = x > 89 ? 89 : x;
  int32_t exponent;
  float p = split_exponential(vanishes ? 0 : bounded, &exponent);
  // Two factors reach the subnormal and the largest results.
  float result = (1 + p) * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  return vanishes ? 0 : result;
}

// exp at half the cost, for where results beyond 1e-38 and 2e38 may as well be 0 and infinity. At the bounds the power
// of two has those very bits. The coefficients are a minimax fit.
SCALAR float elementary_flushed_exp(float x) {
  x = x < -88 ? -88 : x;
  x = x > 89 ? 89 : x;
  float shifted = x * 1.44269504F + (FLOAT_ROUNDER + 127);
  float n = shifted - (FLOAT_ROUNDER + 127);
  float r = (x - n * LN2_HEAD) - n * LN2_TAIL;
  float high = 0.166665206F + r * (0.0416683881F + r * (0.0083687169F + r * 0.00138145984F));
  return (1 + r * (1 + r * (0.499999934F + r * high))) * float_of_bits(bits_of_float(shifted) << 23);
}

SCALAR float elementary_expm1(float x) {
  int32_t exponent;
  float bounded = x > 89 ? 89 : x;
  float p = split_exponential(bounded < -20 ? -20 : bounded, &exponent);
  // Half the power of two is finite even for the largest results.
  float half = power_of_two(exponent - 1);
  return fabsf(x) < 1e-10F ? x : 2 * (half * p + (half - 0.5F));
}

SCALAR float elementary_tanh(float x) {
  int32_t exponent;
  float p = split_exponential(2 * (fabsf(x) > 10 ? 10 : fabsf(x)), &exponent);
  float exp_less_one = power_of_two(exponent) * p + (power_of_two(exponent) - 1);
  return copysignf(exp_less_one / (exp_less_one + 2), x);
}

// Returns f such that a positive x = 2^exponent * (1 + f), with 1 + f between the roots of a half and of 2.
SCALAR float split_logarithm(float x, float *exponent) {
  bool is_subnormal = x < 1.17549435e-38F;
  uint32_t root_half = bits_of_float(0.707106781F);
  uint32_t offset = bits_of_float(x * (is_subnormal ? 8388608.0F : 1.0F)) - root_half;
  *exponent = (float)((int32_t)offset >> 23) - (is_subnormal ? 23.0F : 0.0F);
  return float_of_bits((offset & 0x7fffffU) + root_half) - 1;
}

// The logarithm of x, plus a correction far smaller than 1. It sums 2 artanh(s), in which 2s = f - sf.
SCALAR float corrected_logarithm(float x, float correction) {
  float exponent;
  float f = split_logarithm(x, &exponent);
  float s = f / (2 + f);
  float z = s * s;
  float series = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
  float result = exponent * LN2_HEAD + (f - (s * (f - series) - (exponent * LN2_TAIL + correction)));
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

SCALAR float elementary_log(float x) { return corrected_logarithm(x, 0); }

SCALAR float elementary_log1p(float x) {
  float sum = 1 + x;
  float result = corrected_logarithm(sum, (x - (sum - 1)) / sum);
  return sum == 1 ? x : result;
}

// The coefficients are minimax fits: of erf(x) / x - 1 below 1, and of log(1 - erf(x)) from 1 to 4.
SCALAR float elementary_erf(float x) {
  float z = x * x;
  float small = -0.0268544426F + z * (0.0051895309F + z * (-0.000802079555F + z * 7.88894605e-05F));
  small = x + x * (0.128379166F + z * (-0.376126271F + z * (0.112836001F + z * small)));
  float t = (fabsf(x) > 4 ? 4 : fabsf(x)) - 1;
  float large = -0.0414588238F + t * (0.00981098988F + t * (-0.00176074483F + t * 0.000166742014F));
  int32_t exponent;
  float p = split_exponential(-1.84960552F + t * (-2.63896615F + t * (-0.843127478F + t * large)), &exponent);
  large = copysignf(1 - (1 + p) * power_of_two(exponent), x);
  return z < 1 ? small : large;
}

// The standard normal distribution function, to within 1e-7 and at half the cost of erf. The coefficients are minimax
// fits: of log2(2 * tail) up to 6, after which it goes on falling, and of a power of two.
SCALAR float elementary_normal_cdf(float x) {
  float t = fabsf(x);
  float high = -0.000191703994F + t * (-0.000161293653F + t * (3.37377789e-05F + t * -2.33494597e-06F));
  float y = t * (-1.15110604F + t * (-0.459198281F + t * (-0.0525336135F + t * (0.00712686574F + t * high))));
  y = y < -126 ? -126 : y; // There the power of two has the bits of 0.
  float shifted = y + (FLOAT_ROUNDER + 126);
  float r = y - (shifted - (FLOAT_ROUNDER + 126));
  high = 0.0555033246F + r * (0.00961843735F + r * (0.00133988779F + r * 0.000153533715F));
  float tail = (1 + r * (0.693147203F + r * (0.240226479F + r * high))) * float_of_bits(bits_of_float(shifted) << 23);
  return x < 0 ? tail : 1 - tail;
}

SCALAR double signed_fraction(double x) { return x - rint(x); }

// An angle in turns, from -0.5 to 0.5. 1 / 2 pi comes in pieces of 29 bits, whose products with a float are exact,
// so whole turns drop out without error however large the angle is.
SCALAR double turns_of_angle(float angle) {
  double x = angle;
  double turns = signed_fraction(x * 0x1.45f306dp-3) + signed_fraction(x * 0x1.9391054p-32);
  turns += signed_fraction(x * 0x1.4fe13abp-61);
  turns += signed_fraction(x * 0x1.d1f534dp-90);
  turns += signed_fraction(x * 0x1.b81b6c5p-119);
  return signed_fraction(turns + x * 0x1.5993c439041fep-150);
}

#define TWO_PI 6.283185307179586

// For angles up to a right angle either way. The coefficients are a fit that reaches 1 there, and never passes it.
SCALAR float fitted_sine(float r) {
  float z = r * r;
  float high = -0.000198426045F + z * (2.76001106e-06F + z * -2.50285712e-08F);
  return r + r * z * (-0.166666672F + z * (0.00833334774F + z * high));
}

// These two serve any angle.
SCALAR float far_sin(float x) {
  double turns = turns_of_angle(x);
  double mirrored = copysign(0.5, turns) - turns;
  float result = fitted_sine((float)(TWO_PI * (fabs(turns) > 0.25 ? mirrored : turns)));
  return x == 0 ? x : result;
}

SCALAR float far_cos(float x) { return fitted_sine((float)(TWO_PI * (0.25 - fabs(turns_of_angle(x))))); }

// Up to here an angle can be reduced in floats, at a third of the cost.
#define NEAR_ANGLE 12000.0F

// The sine of angle - multiple * pi, for a whole or half multiple below 4,096. Pi comes in pieces of 11 bits, whose
// products with that are exact, and a rest.
SCALAR float reduced_sine(float angle, float multiple) {
  float r = (angle - multiple * 0x1.92p+1F) - multiple * 0x1.fb4p-11F;
  return fitted_sine(((r - multiple * 0x1.444p-23F) - multiple * 0x1.68cp-38F) - multiple * 0x1.1a6264p-53F);
}

SCALAR float near_sin(float x) {
  float shifted = fabsf(x) * 0.318309886F + FLOAT_ROUNDER;
  uint32_t sign = (bits_of_float(shifted) << 31) ^ (bits_of_float(x) & FLOAT_SIGN);
  return float_of_bits(bits_of_float(reduced_sine(fabsf(x), shifted - FLOAT_ROUNDER)) ^ sign);
}

SCALAR float near_cos(float x) {
  float shifted = (fabsf(x) * 0.318309886F - 0.5F) + FLOAT_ROUNDER;
  uint32_t sign = ~bits_of_float(shifted) << 31;
  return float_of_bits(bits_of_float(reduced_sine(fabsf(x), (shifted - FLOAT_ROUNDER) + 0.5F)) ^ sign);
}

SCALAR float elementary_sin(float x) {
  float near = near_sin(x), far = far_sin(x);
  return fabsf(x) <= NEAR_ANGLE ? near : far;
}

SCALAR float elementary_cos(float x) {
  float near = near_cos(x), far = far_cos(x);
  return fabsf(x) <= NEAR_ANGLE ? near : far;
}

// log2 |base| for a finite base other than 0. Doubles keep its error from growing with a power.
SCALAR double wide_log2(float base) {
  float exponent;
  double f = split_logarithm(fabsf(base), &exponent);
  double s = f / (2 + f);
  double z = s * s;
  double series = 1 + z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11 + z * (1.0 / 13))))));
  return exponent + 2.8853900817779268 * s * series;
}

SCALAR float wide_exp2(double y) {
  y = y > 200 ? 200 : y;
  y = y < -200 ? -200 : y;
  double shifted = y + DOUBLE_ROUNDER;
  double r = (y - (shifted - DOUBLE_ROUNDER)) * 0.6931471805599453;
  double high = 1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320)));
  double mantissa = 1 + r * (1 + r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * high))));
  return (float)(mantissa * double_of_bits((bits_of_double(shifted) + 1023U) << 52));
}

// Adds the sign and the special cases to |base|^power.
SCALAR float power_from_magnitude(float base, float power, float magnitude) {
  float size = fabsf(base), result = magnitude;
  float towards_zero = power < 0 ? INFINITY : 0;
  float towards_infinity = power < 0 ? 0 : INFINITY;
  float of_negative = rintf(power) == power ? result : NAN;
  result = size == 1 ? (rintf(power) == power || base > 0 ? 1 : NAN) : (base < 0 ? of_negative : result);
  result = size == 0 ? towards_zero : result;
  result = size == INFINITY ? towards_infinity : result;
  float half = 0.5F * power;
  result = fabsf(half - rintf(half)) == 0.5F ? copysignf(result, base) : result;
  result = base != base || power != power ? NAN : result;
  result = base == 1 ? 1 : result;
  return power == 0 ? 1 : result;
}

SCALAR float elementary_pow(float base, float power) {
  return power_from_magnitude(base, power, wide_exp2(power * wide_log2(base)));
}

#endif
