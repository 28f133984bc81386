// Names a script's call for the profiler (core/profile.h).
#ifndef DDP_OPS_TIMING_H
#define DDP_OPS_TIMING_H

#include "ops/operator.h"

// Opens the call's span, which ends when the pool is drained.
void timing_enter_call(const Operator *op, const Value *args, int count);

#endif
