// Sums and maxima of the element type T, kept in the lanes of one vector and combined by halves. The compiler ends a
// reduction of its own lane by lane, which for a short row takes longer than the loop.
#ifndef LANES
#define LANES ((int)(64 / sizeof(T)))
#endif

ALWAYS_INLINE T TYPED(sum_of_lanes)(const T *lanes) {
  T halves[LANES / 2], quarters[LANES / 4];
#pragma omp simd
  for (int i = 0; i < LANES / 2; i++) {
    halves[i] = lanes[i] + lanes[i + LANES / 2];
  }
#pragma omp simd
  for (int i = 0; i < LANES / 4; i++) {
    quarters[i] = halves[i] + halves[i + LANES / 4];
  }
  T sum = quarters[0] + quarters[1];
  return LANES / 4 == 2 ? sum : sum + (quarters[LANES / 4 - 2] + quarters[LANES / 4 - 1]);
}

ALWAYS_INLINE T TYPED(larger)(T first, T second) { return first > second ? first : second; }

// It misses a NaN, which a softmax then finds in its sum.
ALWAYS_INLINE T TYPED(largest_of)(const T *values, int64_t count) {
  T lanes[LANES], halves[LANES / 2], largest = -INFINITY;
  int64_t done = 0;
  if (count >= LANES) {
#pragma omp simd
    for (int i = 0; i < LANES; i++) {
      lanes[i] = -INFINITY;
    }
    for (; done + LANES <= count; done += LANES) {
#pragma omp simd
      for (int i = 0; i < LANES; i++) {
        lanes[i] = TYPED(larger)(values[done + i], lanes[i]);
      }
    }
#pragma omp simd
    for (int i = 0; i < LANES / 2; i++) {
      halves[i] = TYPED(larger)(lanes[i], lanes[i + LANES / 2]);
    }
    for (int i = 0; i < LANES / 4; i++) {
      largest = TYPED(larger)(TYPED(larger)(halves[i], halves[i + LANES / 4]), largest);
    }
  }
  for (; done < count; done++) {
    largest = TYPED(larger)(values[done], largest);
  }
  return largest;
}
