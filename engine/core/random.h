// The random streams. Each random operator takes one numbered draw from a stream, whatever its size.
//
// All ranks have one *shared* stream, which is a single process's. From a batch of the rank's own until the next global
// batch or seed, a rank draws from its *own* stream instead, except for split tensors and parameters. Solo work draws
// from a *side* stream. A data set's sample, and solo work that has set a seed, draw from a *local* one that ends with
// them.
//
// The generator of math.random follows the same scopes, but has no own stream.
#ifndef DDP_CORE_RANDOM_H
#define DDP_CORE_RANDOM_H

#include "ddp.h"
#include "kernels/primitives.h"

typedef ddp_random_state RandomState;

// Seeds the streams with 0.
void random_set_rank(int rank);

// `generator` is the memory of math.random's, or NULL to let go of it.
void random_attach_math(ddp_math_generator *generator);

// The caller seeds math.random, and then tells of it.
void random_seed(uint64_t seed, ddp_random_sharing sharing);
void random_note_math_seed(void);

// Whether the next draw for an ordinary or a split tensor is the rank's own.
bool random_draws_own(bool for_split);

// Take it after the result is allocated, so that a retry for lack of memory gets the same numbers.
RandomDraw random_next_draw(bool for_split);

// Takes a draw, never from the rank's own stream, and gives 64 bits that depend on it.
uint64_t random_shared_bits(void);

// A draw outside the streams, the same on every rank.
RandomDraw random_fixed_draw(uint64_t seed, uint64_t number);

// The state of a ddp.Generator: three int64 of a tensor on the host, so that recomputation and checkpoints treat it as
// any other. The library checks that it is one.
typedef struct GeneratorState {
  uint64_t seed, draws;
  uint64_t solo_draws; // Since it was seeded.
} GeneratorState;

// A generator gives the numbers that the shared stream does with the same seed.
RandomDraw random_generator_draw(GeneratorState *generator, bool is_solo);

// It grows when a sample draws from a generator that was seeded, and drawn from, before that sample began.
uint64_t random_kept_generator_draws(void);

void random_follow_batch(bool is_own);

// ---- Scopes ----

// Draws go to the side streams, unless a scope is open already. `outer` is for ending it.
void random_begin_scope(RandomState *outer);
void random_end_scope(const RandomState *outer);

// Inside a scope, starts local streams that depend on these numbers alone.
void random_start_local(uint64_t seed, uint64_t epoch, uint64_t sample);
bool random_local_was_drawn(void);

// ---- The whole state ----

RandomState random_state(void);
void random_restore(const RandomState *saved);
bool random_draws_alike(const RandomState *first, const RandomState *second);

// Continues from a checkpoint, in the present scope. If another rank saved it, the own stream is derived anew.
void random_resume(const RandomState *saved, bool has_peers);

// ---- Keeping ranks together (comm/stream_check.h) ----

enum { TENSOR_GENERATOR, MATH_GENERATOR, GENERATORS };

typedef struct RandomReport {
  uint64_t digests[GENERATORS];
  uint32_t recent_own_draws;
  bool has_drawn[GENERATORS]; // Since the ranks last agreed, or it was seeded.
  bool is_shared;             // False if the ranks may differ, and in a message that makes no report.
} RandomReport;

RandomReport random_report(void);
void random_note_agreement(int generator);

// Continues with the shared stream of another rank, or its math.random.
void random_adopt(const RandomState *other, int generator);

// Lets the shared stream skip the draws that rank 0 took from its own, as a single process would have taken them here.
void random_skip_own_draws(uint64_t count);

#endif
