#include "kernels/cpu/nn/convolution/loops.h"

#ifdef __x86_64__

#include <immintrin.h>
#include <math.h>

#define TARGET __attribute__((target("avx512f,fma")))
#define VECTOR(operation) _mm512_##operation##_ps
#define LOOPS_NAME convolution_loops_avx512

typedef __m512 Vector;
enum { LANES = 16, TILE_VECTORS = 4 };

TARGET static inline Vector load_quads(const float *from, int64_t stride) {
  Vector quads = _mm512_castps128_ps512(_mm_loadu_ps(from));
  quads = _mm512_insertf32x4(quads, _mm_loadu_ps(from + stride), 1);
  quads = _mm512_insertf32x4(quads, _mm_loadu_ps(from + 2 * stride), 2);
  return _mm512_insertf32x4(quads, _mm_loadu_ps(from + 3 * stride), 3);
}

TARGET static inline void store_quads(float *to, int64_t stride, Vector quads) {
  _mm_storeu_ps(to, _mm512_castps512_ps128(quads));
  _mm_storeu_ps(to + stride, _mm512_extractf32x4_ps(quads, 1));
  _mm_storeu_ps(to + 2 * stride, _mm512_extractf32x4_ps(quads, 2));
  _mm_storeu_ps(to + 3 * stride, _mm512_extractf32x4_ps(quads, 3));
}

TARGET static inline Vector unless_nan(Vector values, Vector others) {
  return _mm512_mask_mov_ps(others, _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q), _mm512_set1_ps(NAN));
}

TARGET static inline Vector load_upper_halves(const uint16_t *from) {
  return (Vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from)), 16);
}

TARGET static inline void store_upper_halves(uint16_t *to, Vector values) {
  _mm256_storeu_si256((__m256i *)to, _mm512_cvtepi32_epi16(_mm512_srli_epi32((__m512i)values, 16)));
}

TARGET static inline bool has_nan(Vector values) { return _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q) != 0; }

#include "kernels/cpu/nn/convolution/loops.inc"

#endif
