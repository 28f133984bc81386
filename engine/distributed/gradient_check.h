// Finds gradients that differ between ranks, before a step would use them.
//
// A gradient that a reduction left is the same everywhere until something changes it, and stays so through a clipping
// on which all ranks agreed. All others are hashed: those that were changed, and those of unwrapped parameters. The
// one digest rides in the step's message. Only if it differs do ranks compare every gradient, to name one.
#ifndef DDP_DISTRIBUTED_GRADIENT_CHECK_H
#define DDP_DISTRIBUTED_GRADIENT_CHECK_H

#include "distributed/replicas.h"

// Of the gradients among `parameters` that may differ. It waits for a GPU that holds one.
uint64_t gradient_check_digest(Replicas *replicas, Tensors parameters);

// All active ranks call it. Returns whether some gradient differs, and sets `*parameter` to this rank's first such
// parameter, or to NULL if it has fewer than the others.
bool gradient_check_all(Replicas *replicas, Tensors parameters, Tensor **parameter);

// Before a clipping. `is_alike` says that all ranks clip equal gradients of these parameters, to the same limit.
void gradient_check_note_clipping(Replicas *replicas, Tensors parameters, bool is_alike);

#endif
