// Runs a call that was given a split tensor: by the operator's rule (rules.h), or else on the gathered whole.
#ifndef DDP_DISPATCH_PLACEMENT_PLACEMENT_H
#define DDP_DISPATCH_PLACEMENT_PLACEMENT_H

#include "dispatch/placement/shares.h"

void execute_on_split(Call *call);

#endif
