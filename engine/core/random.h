// This rank's random stream. Each random operator takes one numbered draw from it, whatever its size.
#ifndef DDP_CORE_RANDOM_H
#define DDP_CORE_RANDOM_H

#include "ddp.h"
#include "kernels/primitives.h"

// Seeds the stream with 0. Rank 0's streams are a single process's.
void random_set_rank(int rank);

// With `shared`, every rank gets rank 0's stream.
void random_seed(uint64_t seed, bool shared);

// Take it after the result is allocated, so that a retry for lack of memory gets the same numbers.
RandomDraw random_next_draw(void);

// A draw outside the stream, the same on every rank.
RandomDraw random_fixed_draw(uint64_t seed, uint64_t number);

// The whole state is the next draw.
RandomDraw random_state(void);
void random_restore(RandomDraw state);

// For checkpoints.
void random_save(ddp_random_stream *stream);
void random_resume(const ddp_random_stream *stream);

#endif
