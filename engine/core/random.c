#include "core/random.h"

#include <stddef.h>
#include <string.h>

// The numbers of streams. With DDP_RANDOM_OWN, a rank's stream has the number of the rank.
static const uint64_t SHARED = 0, FIXED = UINT64_MAX, SIDE = UINT64_MAX - 1, LOCAL = UINT64_MAX - 2,
                      FIRST_OWN = UINT64_MAX / 2;

static RandomState state; // Its `math` is filled in only in copies.
static ddp_math_generator detached, *math = &detached;

// The SplitMix64 finaliser: a bijection, so different seeds never share a key.
static uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

static uint64_t stream_key(uint64_t seed, uint64_t stream) { return mix(mix(seed) + stream * 0x9E3779B97F4A7C15U); }
static ddp_random_stream new_stream(uint64_t seed, uint64_t stream) {
  return (ddp_random_stream){.key = stream_key(seed, stream)};
}

static uint64_t math_digest(const ddp_math_generator *generator) {
  const uint64_t *words = generator->words;
  return mix(words[0] + mix(words[1]) + words[2] * 3 + words[3] * 5);
}

static uint64_t shared_digest(void) { return state.shared.key + state.shared.draws; }

// Each word of a Tausworthe generator needs a set bit above its lowest 17.
static ddp_math_generator new_math(uint64_t key) {
  ddp_math_generator generator;
  for (uint64_t i = 0; i < 4; i++) {
    generator.words[i] = stream_key(key, i) | (uint64_t)1 << 20;
  }
  return generator;
}

void random_set_rank(int rank) {
  state.rank = rank;
  random_seed(0, DDP_RANDOM_BY_BATCH);
  random_note_math_seed();
}

void random_attach_math(ddp_math_generator *generator) {
  math = generator ? generator : &detached;
  random_note_math_seed();
}

static void begin_local(ddp_random_stream stream) {
  if (state.scope == DDP_RANDOM_SOLO) {
    state.side_math = *math;
    state.scope = DDP_RANDOM_LOCAL;
  }
  state.local_stream = stream;
  state.local_seeds++;
}

void random_seed(uint64_t seed, ddp_random_sharing sharing) {
  if (state.scope != DDP_RANDOM_SCRIPT) {
    begin_local(new_stream(seed, SHARED));
    return;
  }
  state.sharing = sharing;
  state.shared = new_stream(seed, SHARED);
  state.own = new_stream(seed, (sharing == DDP_RANDOM_OWN ? 0 : FIRST_OWN) + (uint64_t)state.rank);
  state.side = new_stream(stream_key(seed, SIDE), sharing == DDP_RANDOM_OWN ? (uint64_t)state.rank : 0);
  state.follows_own_batch = false;
  state.recent_own_draws = 0;
  random_note_agreement(TENSOR_GENERATOR);
}

void random_note_math_seed(void) {
  if (state.scope == DDP_RANDOM_SCRIPT) {
    state.side_math = new_math(math_digest(math));
    random_note_agreement(MATH_GENERATOR);
  }
}

bool random_draws_own(bool for_split) {
  return state.scope == DDP_RANDOM_SCRIPT &&
         (state.sharing == DDP_RANDOM_OWN ||
          (state.sharing == DDP_RANDOM_BY_BATCH && state.follows_own_batch && !for_split));
}

static RandomDraw take_draw(bool is_own) {
  ddp_random_stream *stream = is_own ? &state.own : &state.shared;
  if (state.scope != DDP_RANDOM_SCRIPT) {
    stream = state.scope == DDP_RANDOM_LOCAL ? &state.local_stream : &state.side;
  }
  state.recent_own_draws += is_own && state.sharing == DDP_RANDOM_BY_BATCH;
  return (RandomDraw){.key = stream->key, .number = stream->draws++};
}

RandomDraw random_next_draw(bool for_split) { return take_draw(random_draws_own(for_split)); }

uint64_t random_shared_bits(void) {
  RandomDraw draw = take_draw(false);
  return stream_key(draw.key, draw.number);
}

RandomDraw random_fixed_draw(uint64_t seed, uint64_t number) {
  return (RandomDraw){.key = stream_key(seed, FIXED), .number = number};
}

static uint64_t sample_generator_draws, kept_generator_draws;

uint64_t random_kept_generator_draws(void) { return kept_generator_draws; }

RandomDraw random_generator_draw(GeneratorState *generator, bool is_solo) {
  kept_generator_draws += generator->draws > sample_generator_draws++;
  generator->solo_draws += is_solo;
  return (RandomDraw){.key = stream_key(generator->seed, SHARED), .number = generator->draws++};
}

void random_follow_batch(bool is_own) {
  if (state.scope == DDP_RANDOM_SCRIPT) {
    state.follows_own_batch = is_own;
  }
}

// ---- Scopes ----

void random_begin_scope(RandomState *outer) {
  *outer = random_state();
  if (state.scope == DDP_RANDOM_SCRIPT) {
    state.script_math = *math;
    *math = state.side_math;
    state.scope = DDP_RANDOM_SOLO;
  }
}

void random_end_scope(const RandomState *outer) {
  if (outer->scope != DDP_RANDOM_SCRIPT && state.local_seeds == outer->local_seeds) {
    return;
  }
  if (state.scope == DDP_RANDOM_SOLO) {
    state.side_math = *math;
  }
  *math = outer->scope == DDP_RANDOM_SCRIPT ? state.script_math
          : outer->scope == DDP_RANDOM_SOLO ? state.side_math
                                            : outer->math;
  state.scope = outer->scope;
  state.local_stream = outer->local_stream;
  state.local_seeds = outer->local_seeds;
  state.local_math_start = outer->local_math_start;
}

void random_start_local(uint64_t seed, uint64_t epoch, uint64_t sample) {
  begin_local(new_stream(stream_key(stream_key(seed, LOCAL), epoch), sample));
  *math = new_math(state.local_stream.key);
  state.local_math_start = math->words[0];
  sample_generator_draws = 0;
}

bool random_local_was_drawn(void) { return state.local_stream.draws > 0 || math->words[0] != state.local_math_start; }

// ---- The whole state ----

RandomState random_state(void) {
  RandomState copy = state;
  copy.math = *math;
  return copy;
}

void random_restore(const RandomState *saved) {
  state = *saved;
  *math = saved->math;
}

bool random_draws_alike(const RandomState *first, const RandomState *second) {
  return memcmp(first, second, offsetof(RandomState, side_math)) == 0;
}

// The number of draws goes in, so that a rank which is added twice in a run does not repeat itself.
static ddp_random_stream own_stream_after(const RandomState *other) {
  return other->rank == state.rank ? other->own
                                   : new_stream(other->own.key + mix(other->own.draws), (uint64_t)state.rank + 1);
}

void random_resume(const RandomState *saved, bool has_peers) {
  state.sharing = saved->sharing;
  state.shared = saved->shared;
  state.own = own_stream_after(saved);
  state.side = state.local_stream = saved->side;
  state.side_math = saved->side_math;
  state.script_math = saved->script_math;
  *math = state.scope == DDP_RANDOM_SCRIPT ? saved->script_math : saved->side_math;
  state.follows_own_batch = has_peers && saved->follows_own_batch;
  state.recent_own_draws = saved->recent_own_draws;
  if (!has_peers) {
    random_skip_own_draws(saved->recent_own_draws);
  }
  state.agreed[TENSOR_GENERATOR] = shared_digest();
  state.agreed[MATH_GENERATOR] = math_digest(&saved->script_math);
}

// ---- Keeping ranks together ----

static uint64_t digest_of(int generator) { return generator == MATH_GENERATOR ? math_digest(math) : shared_digest(); }

RandomReport random_report(void) {
  RandomReport report = {.recent_own_draws = (uint32_t)state.recent_own_draws,
                         .is_shared = state.sharing != DDP_RANDOM_OWN && state.scope == DDP_RANDOM_SCRIPT};
  for (int generator = 0; generator < GENERATORS; generator++) {
    report.digests[generator] = digest_of(generator);
    report.has_drawn[generator] = report.digests[generator] != state.agreed[generator];
  }
  // A draw that only some ranks took from their own streams parts the shared ones too.
  report.has_drawn[TENSOR_GENERATOR] |= state.recent_own_draws > 0;
  return report;
}

void random_note_agreement(int generator) { state.agreed[generator] = digest_of(generator); }

void random_adopt(const RandomState *other, int generator) {
  if (generator == MATH_GENERATOR) {
    *math = other->math;
  } else {
    if (other->shared.key != state.shared.key) {
      state.own = own_stream_after(other);
      state.side = other->side;
    }
    state.shared = other->shared;
    state.sharing = other->sharing;
  }
  random_note_agreement(generator);
}

void random_skip_own_draws(uint64_t count) {
  state.shared.draws += count;
  state.recent_own_draws = 0;
  random_note_agreement(TENSOR_GENERATOR);
}
