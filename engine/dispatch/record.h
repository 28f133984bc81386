// Turns an operator call into a graph node that runs its backward function.
#ifndef DDP_DISPATCH_RECORD_H
#define DDP_DISPATCH_RECORD_H

#include "dispatch/operator.h"

void record_call(Call *call);

// The same for a fused operator whose reference form ran. Backward differentiates that form too.
void record_reference_call(Call *call);

#endif
