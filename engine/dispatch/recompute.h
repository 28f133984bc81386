// Makes the replay of a region (autograd/recompute_regions.h) compute what its first run did, and leave no trace.
//
// A first run notes the random state, and each older storage that it reads or changes; it copies one before changing
// it. A replay starts from those copies and that random state, and then puts back what it found. So running
// statistics, and any other state that is changed in place, move once, and no layer needs to know of recomputation.
// A storage that was only read must not have changed since, and the replay must read the same ones.
#ifndef DDP_DISPATCH_RECOMPUTE_H
#define DDP_DISPATCH_RECOMPUTE_H

#include "dispatch/dispatch.h"

// As `dispatch`, for a script's call while a run is open.
void recompute_dispatch(Call *call, const Operator *op, const Value *args, int count);

#endif
