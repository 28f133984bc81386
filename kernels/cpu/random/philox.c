#include "kernels/cpu/random/philox.h"

#include "kernels/math/random.h"

#ifdef __x86_64__
#include <immintrin.h>

// Compilers do not find the widening multiplication by themselves. Each word has a 64-bit lane, whose upper half
// holds rubbish that the multiplication ignores. Returns how many blocks it did.
#define DEFINE_VECTOR_FILL(name, instructions, Register, multiply) \
  __attribute__((target(instructions))) static int64_t name(RandomDraw draw, int64_t first_block, int64_t blocks, \
                                                            uint32_t *words) { \
    typedef uint64_t Lanes __attribute__((vector_size(sizeof(Register)))); \
    enum { WIDTH = sizeof(Register) / sizeof(uint64_t) }; \
    const Lanes zero = {0}; \
    Lanes counter = zero; \
    for (int lane = 0; lane < WIDTH; lane++) { \
      counter[lane] = (uint64_t)(first_block + lane); \
    } \
    int64_t done = 0; \
    for (; done + WIDTH <= blocks; done += WIDTH, counter += (uint64_t)WIDTH) { \
      Lanes a = counter; \
      Lanes b = counter >> 32; \
      Lanes c = zero + draw.number; \
      Lanes d = c >> 32; \
      for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) { \
        Lanes first = (Lanes)multiply((Register)a, (Register)(zero + PHILOX_FIRST_FACTOR)); \
        Lanes second = (Lanes)multiply((Register)c, (Register)(zero + PHILOX_SECOND_FACTOR)); \
        a = (second >> 32) ^ b ^ philox_low_key(draw.key, round); \
        c = (first >> 32) ^ d ^ philox_high_key(draw.key, round); \
        b = second; \
        d = first; \
      } \
      uint64_t halves[2][WIDTH]; \
      Lanes joined[] = {(a & UINT32_MAX) | (b << 32), (c & UINT32_MAX) | (d << 32)}; \
      memcpy(halves, joined, sizeof halves); \
      for (int64_t lane = 0; lane < WIDTH; lane++) { \
        memcpy(words + PHILOX_WORDS * (done + lane), &halves[0][lane], sizeof(uint64_t)); \
        memcpy(words + PHILOX_WORDS * (done + lane) + 2, &halves[1][lane], sizeof(uint64_t)); \
      } \
    } \
    return done; \
  }
DEFINE_VECTOR_FILL(fill_with_avx512, "avx512f", __m512i, _mm512_mul_epu32)
DEFINE_VECTOR_FILL(fill_with_avx2, "avx2", __m256i, _mm256_mul_epu32)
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
