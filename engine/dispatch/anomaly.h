// Finds the first NaN: while it is on, each call of a script and each step of backward has its results read.
#ifndef DDP_DISPATCH_ANOMALY_H
#define DDP_DISPATCH_ANOMALY_H

#include "dispatch/operator.h"

extern bool anomaly_is_on;

// Before a call, since it may work in place: the first argument that holds a NaN, or -1.
int anomaly_find_in_arguments(const Value *args, int count);

// Fails if the call made a NaN, or brought one from that argument into the graph.
void anomaly_check_call(const Call *call, int argument_with_nan);

#endif
