// The way of every operator call: fit the arguments, check devices, run, and record.
#ifndef DDP_DISPATCH_DISPATCH_H
#define DDP_DISPATCH_DISPATCH_H

#include "dispatch/signature.h"

// Fills `call`, whose results then belong to the pool.
void dispatch(Call *call, const Operator *op, const Value *args, int count, bool from_script);

#endif
