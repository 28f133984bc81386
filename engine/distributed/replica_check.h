// The replica check, which finds parameters that differ between ranks.
//
// Each reduction hashes the parameters that any rank changed outside a step, and a rotating slice of the rest. The
// one digest rides in the closing call. Only if it differs do ranks compare every parameter, to name one.
//
// A GPU's digest is queued after one reduction and rides in a later one. That of a slice rides once it has arrived on
// all ranks, so nobody waits for it. That of a changed parameter rides in the next, and so holds up only a host that
// is a whole step ahead of its GPU.
#ifndef DDP_DISTRIBUTED_REPLICA_CHECK_H
#define DDP_DISTRIBUTED_REPLICA_CHECK_H

#include "distributed/negotiation.h"

// Or-ed over the ranks.
typedef struct DriftReport {
  EqualityCheck host, gpu;
  uint64_t gpu_is_late;
} DriftReport;

// Both follow a census. The second fails on all ranks if the replicas differ.
DriftReport drift_report(Replicas *replicas);
void drift_judge(Replicas *replicas, const DriftReport *united);

// Compares every parameter that is checked, and fails on all ranks if one differs. It waits for the GPU.
void drift_compare_all(Replicas *replicas);

// Starts afresh, for ranks that have not all seen the same reductions.
void drift_forget(Replicas *replicas);

#endif
