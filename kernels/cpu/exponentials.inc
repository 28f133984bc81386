// The two passes of a softmax over a contiguous run of the element type T.

// It misses a NaN, which then shows in the sum.
ALWAYS_INLINE T TYPED(largest_of)(const T *values, int64_t count) {
  T largest = -INFINITY;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; i++) {
    largest = values[i] > largest ? values[i] : largest;
  }
  return largest;
}

// Writes exp(values - shift), perhaps in place, and returns the sum. It adds by chunks, so long runs lose no precision.
ALWAYS_INLINE double TYPED(exponentiate)(T *results, const T *values, T shift, int64_t count) {
  double total = 0;
  for (int64_t first = 0; first < count; first += CHUNK) {
    int64_t end = smaller(first + CHUNK, count);
    T sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = first; i < end; i++) {
      results[i] = math_exp(values[i] - shift);
      sum += results[i];
    }
    total += sum;
  }
  return total;
}
