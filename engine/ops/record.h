// Turns an operator call into a graph node that runs its backward function.
#ifndef DDP_OPS_RECORD_H
#define DDP_OPS_RECORD_H

#include "ops/operator.h"

void record_call(Call *call);

#endif
