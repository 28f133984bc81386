// Gathers the shards that one operator, or one step of backward, needs.
//
// The ranks first agree on which shards those are, so that ranks which use different parameters raise at that line. The
// same small message says which wholes some rank lacks, compares what the script has done to the shards, and settles
// what is fetched ahead. So nothing else has to be the same on all ranks: neither their caches nor their predictions.
//
// Besides the wholes that scripts hold, a rank keeps room for two of the largest parameter.
#ifndef DDP_DISTRIBUTED_SHARDING_GATHER_H
#define DDP_DISTRIBUTED_SHARDING_GATHER_H

#include "core/shard.h"

typedef struct WantedWhole {
  Tensor *shard;
  DType dtype;
  Tensor *whole; // The result, on a gathered storage. Others may hold it too, so use only an alias.
} WantedWhole;

// A script's operator may be tried again after this (retry.h). In backward, `site` is the line of the forward call.
void gather_for_operator(WantedWhole *wanted, int count);
void gather_for_backward(WantedWhole *wanted, int count, const char *site);

// The whole as an ordinary tensor of its own, without history.
Tensor *gather_copy(Tensor *shard);

// At a step: frees the wholes that it outdates.
void gather_forget(void);

#endif
