// The way of every operator call: fit the arguments, check devices, run, and record.
#ifndef DDP_DISPATCH_DISPATCH_H
#define DDP_DISPATCH_DISPATCH_H

#include "dispatch/signature.h"

// Fills `call`, whose results then belong to the pool.
void dispatch(Call *call, const Operator *op, const Value *args, int count, bool from_script);

// Runs a call that has a shard (core/shard.h), or a script's call that has a view of a gathered one. It goes on with
// `proceed`, after it may have replaced arguments. distributed/sharding sets it.
extern void (*dispatch_sharded)(Call *call, bool from_script, void (*proceed)(Call *call, bool from_script));

#endif
