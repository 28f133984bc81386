// Runs a call whose arguments are ready, in the form that suits them, and records it.
#ifndef DDP_DISPATCH_EXECUTE_H
#define DDP_DISPATCH_EXECUTE_H

#include "dispatch/operator.h"

void execute_call(Call *call);

// Computes the values that are deferred (dispatch/fusion.h).
void fill_all(const Value *values, int count);

// Runs an operator without OP_SPARSE whose argument `arg` is sparse, or fails with advice. ops/sparse sets it.
extern Tensor *(*execute_sparse)(Call *call, int arg);

#endif
