// What embedding bags share with the lookup.
#ifndef DDP_OPS_INDEX_EMBEDDING_H
#define DDP_OPS_INDEX_EMBEDDING_H

#include "dispatch/operator.h"

// For each of `count` ids, the number of its bag, from the position at which each bag starts.
Tensor *bags_from_starts(Tensor *starts, int64_t count);

#endif
