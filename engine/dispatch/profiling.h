// Names a script's call for the profiler (core/profile.h).
#ifndef DDP_DISPATCH_PROFILING_H
#define DDP_DISPATCH_PROFILING_H

#include "dispatch/operator.h"

// Opens the call's span, which ends when the pool is drained.
void profile_operator_call(const Operator *op, const Value *args, int count);

#endif
