// The wrapper's part of join: reductions while some ranks are out of data, and catching up afterwards.
//
// A joined rank's list of replicas goes stale, since the others may add, drop or convert some. So it does not lay out
// buckets: the active ranks describe theirs, and it sends zeros of those sizes.
#ifndef DDP_DISTRIBUTED_JOIN_H
#define DDP_DISTRIBUTED_JOIN_H

#include "distributed/buckets.h"

// The calls that end a sequence, which a joined rank must know.
#define CALL_THAT_CLOSES "end of backward"
#define CALL_THAT_GIVES_UP "an error in backward"

// Active ranks call it just before they open a sequence. It sends nothing unless a rank has joined.
void join_announce_buckets(Group *group, const Buckets *buckets);

// For join_set_shadow_hook.
bool join_answer_reduction(Group *group, const Signature *asked);

// After a join, all ranks take the list, the values and the reduced gradients of `root`. Returns, on all ranks, the
// name of a parameter whose gradient a finished rank still held when the others reduced theirs, or NULL.
const char *join_catch_up(Replicas *replicas, int root);

// Drops the replicas that some rank does not list, as after a join that failed. All ranks call it.
void join_keep_common_replicas(Replicas *replicas);

// A sparse gradient of zeros.
Tensor *no_rows_like(const Replica *replica);

#endif
