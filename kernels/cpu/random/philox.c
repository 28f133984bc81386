#include "kernels/cpu/random/philox.h"

#include "kernels/math/random.h"

#ifdef __x86_64__
#include <immintrin.h>

// Each round waits for the multiplications of the one before, so several registers of blocks take turns.
enum { INTERLEAVED = 2 };

// Compilers do not find the widening multiplication by themselves. Each word has a 64-bit lane, whose upper half
// holds rubbish that the multiplication ignores. Returns how many blocks it did.
#define DEFINE_VECTOR_FILL(name, instructions, Register, prefix) \
  __attribute__((target(instructions))) static int64_t name(RandomDraw draw, int64_t first_block, int64_t blocks, \
                                                            uint32_t *words) { \
    typedef uint64_t Lanes __attribute__((vector_size(sizeof(Register)))); \
    enum { WIDTH = sizeof(Register) / sizeof(uint64_t) }; \
    const Lanes zero = {0}; \
    Lanes counter = zero; \
    for (int lane = 0; lane < WIDTH; lane++) { \
      counter[lane] = (uint64_t)(first_block + lane / 2 + lane % 2 * (WIDTH / 2)); \
    } \
    int64_t done = 0; \
    while (done + WIDTH * INTERLEAVED <= blocks) { \
      Lanes a[INTERLEAVED], b[INTERLEAVED], c[INTERLEAVED], d[INTERLEAVED]; \
      for (int k = 0; k < INTERLEAVED; k++, counter += (uint64_t)WIDTH) { \
        a[k] = counter; \
        b[k] = counter >> 32; \
        c[k] = zero + draw.number; \
        d[k] = c[k] >> 32; \
      } \
      for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) { \
        for (int k = 0; k < INTERLEAVED; k++) { \
          Lanes first = (Lanes)prefix##_mul_epu32((Register)a[k], (Register)(zero + PHILOX_FIRST_FACTOR)); \
          Lanes second = (Lanes)prefix##_mul_epu32((Register)c[k], (Register)(zero + PHILOX_SECOND_FACTOR)); \
          a[k] = (second >> 32) ^ b[k] ^ philox_low_key(draw.key, round); \
          c[k] = (first >> 32) ^ d[k] ^ philox_high_key(draw.key, round); \
          b[k] = second; \
          d[k] = first; \
        } \
      } \
      for (int k = 0; k < INTERLEAVED; k++, done += WIDTH) { \
        Register low = (Register)((a[k] & UINT32_MAX) | (b[k] << 32)), \
                 high = (Register)((c[k] & UINT32_MAX) | (d[k] << 32)); \
        Register even = prefix##_unpacklo_epi64(low, high), odd = prefix##_unpackhi_epi64(low, high); \
        memcpy(words + PHILOX_WORDS * done, &even, sizeof even); \
        memcpy(words + PHILOX_WORDS * (done + WIDTH / 2), &odd, sizeof odd); \
      } \
    } \
    return done; \
  }
DEFINE_VECTOR_FILL(fill_with_avx512, "avx512f", __m512i, _mm512)
DEFINE_VECTOR_FILL(fill_with_avx2, "avx2", __m256i, _mm256)
#endif

void philox_fill(RandomDraw draw, int64_t first_block, int64_t blocks, uint32_t *words) {
  int64_t done = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) {
    done = fill_with_avx512(draw, first_block, blocks, words);
  }
  if (__builtin_cpu_supports("avx2")) {
    done += fill_with_avx2(draw, first_block + done, blocks - done, words + PHILOX_WORDS * done);
  }
#endif
  for (; done < blocks; done++) {
    PhiloxBlock block = philox(draw, (uint64_t)(first_block + done));
    memcpy(words + PHILOX_WORDS * done, &block, sizeof block);
  }
}
