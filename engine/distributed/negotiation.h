// The collective that opens a reduction: ranks unite what they have to send, and what they have changed.
#ifndef DDP_DISTRIBUTED_NEGOTIATION_H
#define DDP_DISTRIBUTED_NEGOTIATION_H

#include "distributed/replicas.h"

// Sets what all ranks know of each replica, and drops those that are gone everywhere. It fails on all ranks if a
// tensor that travels has another form on one of them. `loss_count` is as in ops/loss/loss_counts.h. Returns the call's
// number.
uint64_t negotiate(Replicas *replicas, const char *call_name, int64_t loss_count);

static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
  uint64_t mixed = (hash + value + 1) * UINT64_C(0x9E3779B97F4A7C15);
  return mixed ^ (mixed >> 32);
}

// Ranks compare a value by or-ing it and its complement: the results overlap only if they differ. A joined rank's
// zeros change nothing.
typedef struct EqualityCheck {
  uint64_t value, complement;
} EqualityCheck;

static inline EqualityCheck equality_check_of(uint64_t value) { return (EqualityCheck){value, ~value}; }
static inline bool equality_check_failed(EqualityCheck check) { return (check.value & check.complement) != 0; }

// Ors host memory over the group's ranks, in place.
void all_reduce_bits(Group *group, const char *call_name, void *data, size_t bytes);

#endif
