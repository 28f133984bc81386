// The collective that opens a reduction: ranks unite what they have to send, and what they have changed.
#ifndef DDP_DISTRIBUTED_NEGOTIATION_H
#define DDP_DISTRIBUTED_NEGOTIATION_H

#include "distributed/replicas.h"

// Ranks compare a value by or-ing it and its complement: the results overlap only if they differ. A joined rank's
// zeros change nothing.
typedef struct EqualityCheck {
  uint64_t value, complement;
} EqualityCheck;

static inline EqualityCheck equality_check_of(uint64_t value) { return (EqualityCheck){value, ~value}; }
static inline bool equality_check_failed(EqualityCheck check) { return (check.value & check.complement) != 0; }

// What a rank says of its mean losses (loss_weights.h). It is or-ed over the ranks.
typedef struct LossSummary {
  EqualityCheck counts, unsynced_counts;
  uint64_t flags;
} LossSummary;

typedef struct Negotiation {
  LossSummary losses;
  int64_t loss_total;   // How many losses this rank's backward has.
  int64_t *loss_totals; // Afterwards, each rank's. The pool owns them.
} Negotiation;

// Sets what all ranks know of each replica, and drops those that are gone everywhere. It fails on all ranks if a
// tensor that travels has another form on one of them. Returns the call's number.
uint64_t negotiate(Replicas *replicas, const char *call_name, Negotiation *negotiation);

// Ors host memory over the group's ranks, in place.
void all_reduce_bits(Group *group, const char *call_name, void *data, size_t bytes);

#endif
