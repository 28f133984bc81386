// Finds ranks that change a shard differently, each of which would keep only its rows of its own version.
//
// Where a script writes values of its own into a wrapped parameter, the ranks compare them first. If they differ, rank
// 0's count, and backward raises until sync_parameters has been called, as without sharding. Any other change sends
// nothing: it goes into a hash in the shard's label, which the next gather or step compares.
#ifndef DDP_DISTRIBUTED_SHARDING_CHANGES_H
#define DDP_DISTRIBUTED_SHARDING_CHANGES_H

#include "dispatch/operator.h"

typedef enum ChangeCheck { CHANGE_UNCHECKED, CHANGE_ALIKE, CHANGE_DIFFERS } ChangeCheck;

// Before a call changes its first argument, which is `shard` or lies on its gathered whole. It may be a collective.
ChangeCheck compare_change(const Call *call, const Tensor *shard);

// After a change that was not compared.
void note_shard_change(const Call *call, const Tensor *shard);

#endif
