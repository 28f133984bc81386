// The random streams, as ddp.h shows them.
#include "core/random.h"

#include "comm/job.h"

void ddp_random_attach_math(ddp_math_generator *generator) { random_attach_math(generator); }
void ddp_random_note_math_seed(void) { random_note_math_seed(); }

void ddp_random_begin_scope(ddp_random_state *outer) { random_begin_scope(outer); }
void ddp_random_end_scope(const ddp_random_state *outer) { random_end_scope(outer); }

void ddp_random_start_sample(int64_t seed, int64_t epoch, int64_t sample) {
  random_start_local((uint64_t)seed, (uint64_t)epoch, (uint64_t)sample);
}

bool ddp_random_sample_has_drawn(void) { return random_local_was_drawn(); }

int64_t ddp_random_shared_seed(void) { return (int64_t)(random_shared_bits() >> 11); }

void ddp_random_save(ddp_random_state *state) { *state = random_state(); }
void ddp_random_restore(const ddp_random_state *state) { random_restore(state); }
void ddp_random_resume(const ddp_random_state *state) { random_resume(state, job_launched_size() > 1); }
