// Which operators work on the shares of shards, and which are given their wholes.
//
// The ranks' ordinary tensors may differ, so work on shares must not mix them in. What is safe depends on who calls.
#ifndef DDP_DISTRIBUTED_SHARDING_SCOPE_H
#define DDP_DISTRIBUTED_SHARDING_SCOPE_H

#include "dispatch/operator.h"

typedef enum ShardScope {
  SCOPE_SCRIPT, // Unrecorded pointwise operators and reductions of shards alone, and pointwise changes in place.
  SCOPE_MODEL,  // Only those changes, since any result may go on to meet the rank's own rows.
  SCOPE_RESET,  // None, since rank 0's changes are to count.
  SCOPE_UPDATE, // As in a script, with any operands: in an optimiser's update they are the same on all ranks.
} ShardScope;

ShardScope shard_scope(void);

bool stays_on_shares(const Call *call);

#endif
