// The order in which sharded parameters were last used, from which the next are predicted.
//
// A use is known by its parameter, its dtype, whether it is in backward, and the parameter before it. So a tied weight
// has a successor for each of its places. A wrong prediction only costs a transfer.
#ifndef DDP_DISTRIBUTED_SHARDING_USE_ORDER_H
#define DDP_DISTRIBUTED_SHARDING_USE_ORDER_H

#include "core/dtype.h"

typedef struct Use {
  uint64_t key;
  uint64_t id; // Of the parameter's ShardLabel.
  DType dtype;
} Use;

// The use that would follow `before`.
Use use_after(Use before, uint64_t id, DType dtype, bool in_backward);

Use latest_use(void);
void note_use(Use use);

// What followed `use` the last time. Its key is 0 if nothing is known to.
Use predicted_after(Use use);

// At a step, across which nothing can be fetched ahead.
void restart_uses(void);

#endif
