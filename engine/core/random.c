#include "core/random.h"

static int own_rank;
static RandomDraw next;

// The SplitMix64 finaliser: a bijection, so different seeds never share a key.
static uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

static uint64_t stream_key(uint64_t seed, uint64_t stream) { return mix(mix(seed) + stream * 0x9E3779B97F4A7C15U); }

void random_set_rank(int rank) {
  own_rank = rank;
  random_seed(0, false);
}

void random_seed(uint64_t seed, bool shared) {
  next = (RandomDraw){.key = stream_key(seed, shared ? 0 : (uint64_t)own_rank)};
}

RandomDraw random_next_draw(void) { return (RandomDraw){next.key, next.number++}; }
RandomDraw random_fixed_draw(uint64_t seed, uint64_t number) {
  return (RandomDraw){stream_key(seed, UINT64_MAX), number};
}
RandomDraw random_state(void) { return next; }
void random_restore(RandomDraw state) { next = state; }
