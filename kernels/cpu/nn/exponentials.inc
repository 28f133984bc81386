// The two passes of a softmax over a contiguous run of the element type T.
#include "kernels/cpu/lanes.inc"

// Writes exp(values - shift), perhaps in place, and returns the sum. It adds by chunks, so long runs lose no precision.
ALWAYS_INLINE double TYPED(exponentiate)(T *results, const T *values, T shift, int64_t count) {
  double total = 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    int64_t end = smaller(first + CHUNK, count);
    T sums[LANES] = {0};
    int64_t done = first;
    for (; done + LANES <= end; done += LANES) {
#pragma omp simd
      for (int i = 0; i < LANES; i++) {
        results[done + i] = math_exp(values[done + i] - shift);
        sums[i] += results[done + i];
      }
    }
    T sum = TYPED(sum_of_lanes)(sums);
#pragma omp simd reduction(+ : sum)
    for (int64_t i = done; i < end; i++) {
      results[i] = math_exp(values[i] - shift);
      sum += results[i];
    }
    total += sum;
  }
  return total;
}
