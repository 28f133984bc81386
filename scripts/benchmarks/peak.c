// Prints the float32 operations a second of one core on multiply-adds that never leave its registers.
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

// Enough independent sums to hide the latency of two units, and few enough for 16 registers.
enum { SUMS = 12, TURNS = 10 * 1000 * 1000, TRIALS = 20, LANES = VECTOR_BYTES / sizeof(float) };

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));

static volatile float unknown = 0.5F;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double trial(void) {
  Vector sums[SUMS], factor = (Vector){0} + unknown;
  for (int i = 0; i < SUMS; i++) {
    sums[i] = (Vector){0} + unknown;
  }
  double start = now();
  for (int turn = 0; turn < TURNS; turn++) {
#pragma GCC unroll 12
    for (int i = 0; i < SUMS; i++) {
      sums[i] = sums[i] * factor + factor;
    }
  }
  Vector total = {0};
  for (int i = 0; i < SUMS; i++) {
    total += sums[i];
  }
  volatile Vector kept = total;
  (void)kept;
  return 2.0 * LANES * SUMS * TURNS / (now() - start);
}

int main(void) {
  double best = 0;
  for (int i = 0; i < TRIALS; i++) {
    double rate = trial();
    best = rate > best ? rate : best;
  }
  printf("%.0f\n", best);
  return 0;
}
