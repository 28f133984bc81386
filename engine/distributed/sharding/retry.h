// Lets an operator that has gathered shards be tried again after running out of memory.
//
// Only this rank repeats the call, so it must not gather again. The wholes that a call gathers are therefore kept until
// it has ended for good, and a further attempt takes them in the same order.
#ifndef DDP_DISTRIBUTED_SHARDING_RETRY_H
#define DDP_DISTRIBUTED_SHARDING_RETRY_H

#include "core/tensor.h"

// How many of the collectives so far no further attempt would repeat, and how many wholes are kept.
extern uint64_t retry_spared_calls;
extern int retry_kept_count;

void retry_keep(Tensor *whole);

// The next of the wholes that an earlier attempt gathered, or NULL.
Tensor *retry_take(void);

// Lets go of all wholes, unless another attempt may follow.
void retry_end_attempt(bool may_be_repeated);

#endif
