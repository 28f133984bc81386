// Runs a call whose arguments are ready, in the form that suits them, and records it.
#ifndef DDP_DISPATCH_EXECUTE_H
#define DDP_DISPATCH_EXECUTE_H

#include "dispatch/operator.h"

void execute_call(Call *call);

// For a composite with one result, whose nodes depend on the number of a rank's rows. If it is given the whole of a
// shard, this runs it as one node, which backward replays, and returns the result. Otherwise it returns NULL.
Tensor *as_one_node_if_sharded(Call *call);

// Computes the values that are deferred (dispatch/fusion.h).
void fill_all(const Value *values, int count);

// Runs an operator without OP_SPARSE whose argument `arg` is sparse, or fails with advice. ops/sparse sets it.
extern Tensor *(*execute_sparse)(Call *call, int arg);

#endif
