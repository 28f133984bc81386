// Work that alternates between collectives and steps which can fail on one rank alone, such as writing a file. If it
// fails on any rank of the world, it fails on all, with that rank's message.
#ifndef DDP_IO_TENSORS_LOCKSTEP_H
#define DDP_IO_TENSORS_LOCKSTEP_H

#include <stdbool.h>
#include <stddef.h>

// All ranks call it, and it returns once all have done their work. It does not nest.
void lockstep_run(void (*work)(void *context), void *context);

// Within the work, these two bracket each collective. The first fails if another rank has.
void lockstep_enter(void);
void lockstep_leave(void);

// A broadcast on the host, between those two.
void lockstep_broadcast(void *data, size_t bytes, int root);

// The lowest rank that passes true, or -1. It is bracketed too.
int lockstep_first_rank(bool is_candidate);

#endif
