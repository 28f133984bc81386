// The replica check, which finds parameters, and buffers that declare no sync, that differ between ranks.
//
// Each reduction hashes those that any rank changed outside a step, and a rotating slice of the other parameters. The
// one digest rides in the closing call. Only if it differs do ranks compare every tensor, to name one.
//
// A GPU's digest is queued after one reduction and rides in a later one. That of a slice rides once it has arrived on
// all ranks, so nobody waits for it. That of a changed parameter rides in the next, and so holds up only a host that
// is a whole step ahead of its GPU.
#ifndef DDP_DISTRIBUTED_REPLICA_CHECK_H
#define DDP_DISTRIBUTED_REPLICA_CHECK_H

#include "distributed/negotiation.h"

// Or-ed over the ranks.
typedef struct ReplicaDigests {
  EqualityCheck host, gpu;
  uint64_t gpu_is_late;
} ReplicaDigests;

// Both follow a negotiation. The second fails on all ranks if the replicas differ.
ReplicaDigests replica_check_digests(Replicas *replicas);
void replica_check_conclude(Replicas *replicas, const ReplicaDigests *united);

// Compares all that is checked, and fails on all ranks if one differs. It waits for the GPU.
void replica_check_all(Replicas *replicas, bool with_buffers);

// The same with buffers, worded for the end of the script.
void replica_check_at_end(Replicas *replicas);

// Starts afresh, for ranks that have not all seen the same reductions.
void replica_check_restart(Replicas *replicas);

// The host's time that reductions have spent on the check so far.
double replica_check_seconds(void);

#endif
