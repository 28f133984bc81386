// The logarithm of the gamma function, and its derivatives. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_MATH_GAMMA_H
#define DDP_KERNELS_MATH_GAMMA_H

#include <math.h>

#include "kernels/array.h"

// The C library's lgamma stores the sign in a global, which threads would share.
#ifdef __CUDA_ARCH__
#define log_gamma lgamma
#define log_gammaf lgammaf
#else
PORTABLE double log_gamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

PORTABLE float elementary_log_gamma(float x) {
  int sign;
  return lgammaf_r(x, &sign);
}
#endif

// From here on, seven terms of the asymptotic series have all of a double's digits.
enum { GAMMA_SERIES_START = 10 };

PORTABLE double digamma(double x) {
  if (x <= 0 && x == floor(x)) {
    return x == 0 ? copysign(INFINITY, -x) : NAN;
  }
  double sum = x < 0 ? -M_PI / tan(M_PI * (x - rint(x))) : 0, numerator = 0, denominator = 1;
  x = x < 0 ? 1 - x : x;
  // The recurrence's reciprocals are added as one fraction.
  while (x < GAMMA_SERIES_START) {
    numerator = numerator * x + denominator;
    denominator *= x;
    x += 1;
  }
  double inverse = 1 / x, z = inverse * inverse;
  double tail = 1.0 / 240 - z * (1.0 / 132 - z * (691.0 / 32760 - z * (1.0 / 12)));
  double series = z * (1.0 / 12 - z * (1.0 / 120 - z * (1.0 / 252 - z * tail)));
  return sum - numerator / denominator + log(x) - inverse / 2 - series;
}

PORTABLE double inverse_power(double x, int power) {
  double result = 1, inverse = 1 / x;
  for (int i = 0; i < power; i++) {
    result *= inverse;
  }
  return result;
}

// The sum of (x + k)^-power over k = 0, 1, ..., by the formula of Euler and Maclaurin.
PORTABLE double hurwitz_zeta(int power, double x) {
  const double bernoulli[] = {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6};
  double sum = 0;
  while (x < GAMMA_SERIES_START + 2 * (power - 2)) {
    sum += inverse_power(x, power);
    x += 1;
  }
  double inverse = 1 / x, series = 1.0 / (power - 1) + inverse / 2, factor = power * inverse * inverse / 2;
  for (int j = 0; j < 7; j++) {
    series += bernoulli[j] * factor;
    factor *= (power + 2 * j + 1) * (power + 2 * j + 2) * (1.0 / ((2 * j + 3) * (2 * j + 4))) * inverse * inverse;
  }
  return sum + series * inverse_power(x, power - 1);
}

// The derivative of digamma of this order, which is at least 1.
PORTABLE double polygamma(int order, double x) {
  double factor = -1, fraction = x - floor(x), sum = hurwitz_zeta(order + 1, x < 0 ? fraction : x);
  for (int k = 1; k <= order; k++) {
    factor *= -k;
  }
  // The terms below zero are a difference of two more sums.
  if (x < 0) {
    sum += (order % 2 ? 1 : -1) * (hurwitz_zeta(order + 1, 1 - fraction) - hurwitz_zeta(order + 1, 1 - x));
  }
  return factor * sum;
}

#endif
