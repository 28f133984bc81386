// Reduce-scatters the gradients of parameters under shard = "gradients" or "parameters".
//
// Backward works out a parameter's whole gradient as it does without sharding, so hooks see the same. If every rank
// reaches the parameter, and all finish theirs in one order, the gradient is reduce-scattered at once and freed. Any
// other stays whole until backward has ended. A gradient that is sparse, or has a graph, is averaged as a whole.
//
// Inside no_sync, "gradients" sends nothing. Under "parameters" the ranks work in step anyway, so nothing changes.
#ifndef DDP_DISTRIBUTED_SHARDING_GRADIENTS_H
#define DDP_DISTRIBUTED_SHARDING_GRADIENTS_H

#include "autograd/backward_pass.h"
#include "distributed/replicas.h"

// After a reduction's negotiation. `plan` is NULL outside a backward.
void scattering_begin(Replicas *replicas, const BackwardPlan *plan);

// After that reduction has finished. It may be repeated after running out of memory.
void scattering_finish(Replicas *replicas);

// Has backward passes look after shards from now on.
void scattering_start(void);

#endif
