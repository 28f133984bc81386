// Draws that take an unknown amount of randomness. Valid as C and as CUDA C++.
//
// Each is a function of its parameter and of one uniform double, whose 53 bits seed as many more as it needs. So an
// element depends on its position in the draw alone, as with every other distribution.
#ifndef DDP_KERNELS_MATH_SAMPLING_H
#define DDP_KERNELS_MATH_SAMPLING_H

#include "kernels/math/gamma.h"
#include "kernels/math/scalar.h"

PORTABLE uint64_t seed_of_uniform(double uniform) {
  return uniform > 0 && uniform < 1 ? (uint64_t)(uniform * 0x1p53) : 0;
}

// The next number of SplitMix64, strictly between 0 and 1.
PORTABLE double next_uniform(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return ((double)(int64_t)((bits ^ (bits >> 31)) >> 12) + 0.5) * 0x1p-52;
}

// Marsaglia's polar method.
PORTABLE double next_normal(uint64_t *state) {
  for (;;) {
    double x = 2 * next_uniform(state) - 1;
    double y = 2 * next_uniform(state) - 1;
    double square = x * x + y * y;
    if (square < 1) {
      return x * sqrt(-2 * log(square) / square);
    }
  }
}

// Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the draw scaled down.
PORTABLE double gamma_draw(double shape, double uniform) {
  if (!(shape > 0 && shape < INFINITY)) {
    return shape >= 0 ? shape : NAN;
  }
  uint64_t state = seed_of_uniform(uniform);
  double scale = shape < 1 ? pow(next_uniform(&state), 1 / shape) : 1;
  double center = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, spread = 1 / (3 * sqrt(center));
  for (;;) {
    double normal = next_normal(&state), chance = next_uniform(&state);
    double root = 1 + spread * normal, cube = root * root * root, square = normal * normal;
    if (root > 0 &&
        (chance < 1 - 0.0331 * square * square || log(chance) < square / 2 + center * (1 - cube + log(cube)))) {
      return scale * center * cube;
    }
  }
}

// How a gamma draw `x` moves with the shape while its quantile stays: -(dF/dshape) / density. The distribution function
// F is a series below the mean and a continued fraction above it; both are differentiated term by term.
PORTABLE double gamma_draw_rate(double shape, double x) {
  if (!(shape > 0 && x > 0 && x < INFINITY)) {
    return x == 0 ? 0 : NAN;
  }
  if (shape > 1e4) { // Both would take too many terms, and Temme's expansion has seven digits.
    double excess = x / shape - 1;
    return (excess == 0 ? 1 : (1 + excess) * log1p(excess) / excess) + 1 / (6 * shape);
  }
  if (x < shape + 1) {
    double term = 1, factor = log(x) - digamma(shape + 1), sum = factor;
    for (int n = 1; term > 1e-17; n++) {
      double inverse = 1 / (shape + n);
      term *= x * inverse;
      factor -= inverse;
      sum += term * factor;
    }
    return -x / shape * sum;
  }
  int depth = (int)(12 + 90 / x + 3 * sqrt(shape));
  double tail = x + 2 * depth + 1 - shape, tail_rate = -1;
  for (int n = depth; n > 0; n--) {
    double ratio = n / tail;
    tail_rate = ratio * (1 + (n - shape) * tail_rate / tail) - 1;
    tail = x + 2 * n - 1 - shape - (n - shape) * ratio;
  }
  return x / tail * (log(x) - digamma(shape) - tail_rate / tail);
}

// log P(count). For a large count the plain formula would lose its digits, so Stirling's series is merged into it.
PORTABLE double poisson_log_probability(double rate, double count) {
  if (count < 1000) {
    return count * log(rate) - rate - log_gamma(count + 1);
  }
  return count - rate - count * log1p((count - rate) / rate) - log(2 * M_PI * count) / 2 - 1 / (12 * count);
}

// By inversion for a small rate, and else by Hoermann's transformed rejection (PTRS).
PORTABLE double poisson_draw(double rate, double uniform) {
  if (!(rate > 0 && rate < INFINITY)) {
    return rate >= 0 ? rate : NAN;
  }
  if (rate < 10) {
    int count = 0;
    double chance = exp(-rate);
    while (uniform >= chance && chance > 1e-18) {
      uniform -= chance;
      chance *= rate / ++count;
    }
    return count;
  }
  uint64_t state = seed_of_uniform(uniform);
  double b = 0.931 + 2.53 * sqrt(rate), a = 0.02483 * b - 0.059;
  for (;;) {
    double offset = next_uniform(&state) - 0.5, chance = next_uniform(&state), margin = 0.5 - fabs(offset);
    double count = floor((2 * a / margin + b) * offset + rate + 0.43);
    if (margin >= 0.07 && chance <= 0.9277 - 3.6224 / (b - 2)) {
      return count;
    }
    double height = chance * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
    if (count >= 0 && log(height) <= poisson_log_probability(rate, count)) {
      return count;
    }
  }
}

#endif
