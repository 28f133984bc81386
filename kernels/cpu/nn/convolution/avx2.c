#include "kernels/cpu/nn/convolution/loops.h"

#ifdef __x86_64__

#include <immintrin.h>

#define TARGET __attribute__((target("avx2,fma")))
#define VECTOR(operation) _mm256_##operation##_ps
#define LOOPS_NAME convolution_loops_avx2

typedef __m256 Vector;
enum { LANES = 8, TILE_VECTORS = 2 };

TARGET static inline Vector load_quads(const float *from, int64_t stride) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from)), _mm_loadu_ps(from + stride), 1);
}

TARGET static inline void store_quads(float *to, int64_t stride, Vector quads) {
  _mm_storeu_ps(to, _mm256_castps256_ps128(quads));
  _mm_storeu_ps(to + stride, _mm256_extractf128_ps(quads, 1));
}

TARGET static inline bool has_nan(Vector values) {
  return _mm256_movemask_ps(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)) != 0;
}

#include "kernels/cpu/nn/convolution/loops.inc"

#endif
