#include "kernels/cpu/nn/convolution/loops.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <math.h>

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

TARGET static inline Vector unless_nan(Vector values, Vector others) {
  return _mm256_blendv_ps(others, _mm256_set1_ps(NAN), _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
}

TARGET static inline Vector load_upper_halves(const uint16_t *from) {
  __m256i order = _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7, //
                                   -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
  return (Vector)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)from)), order);
}

TARGET static inline void store_upper_halves(uint16_t *to, Vector values) {
  __m256i halves = _mm256_srli_epi32((__m256i)values, 16);
  _mm_storeu_si128((__m128i *)to,
                   _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

TARGET static inline bool has_nan(Vector values) {
  return _mm256_movemask_ps(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)) != 0;
}

#include "kernels/cpu/nn/convolution/loops.inc"

#endif
