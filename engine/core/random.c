#include "core/random.h"

#include "ddp.h"

static int own_rank;
static RandomDraw next;
static bool is_shared;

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
  is_shared = shared;
  next = (RandomDraw){.key = stream_key(seed, shared ? 0 : (uint64_t)own_rank)};
}

RandomDraw random_next_draw(void) { return (RandomDraw){.key = next.key, .number = next.number++}; }
RandomDraw random_fixed_draw(uint64_t seed, uint64_t number) {
  return (RandomDraw){.key = stream_key(seed, UINT64_MAX), .number = number};
}
RandomDraw random_state(void) { return next; }
void random_restore(RandomDraw state) { next = state; }

void random_save(ddp_random_stream *stream) {
  *stream = (ddp_random_stream){next.key, next.number, is_shared ? -1 : own_rank};
}

void random_resume(const ddp_random_stream *stream) {
  is_shared = stream->rank < 0;
  next = (RandomDraw){.key = stream->key, .number = stream->draws};
  if (!is_shared && stream->rank != own_rank) {
    // The number of draws goes in, so that a rank which is added twice in a run does not repeat itself.
    next = (RandomDraw){.key = stream_key(stream->key + mix(stream->draws), (uint64_t)own_rank + 1)};
  }
}
