// The options that every operator which makes a new tensor takes.
#ifndef DDP_OPS_SHAPE_CREATION_H
#define DDP_OPS_SHAPE_CREATION_H

#include "dispatch/kernel_calls.h"

#define CREATION_OPTIONS "DType? dtype, Device? device, Bool requires_grad = false"

// An uninitialised tensor by the call's options; without a dtype it gets `fallback`.
Tensor *creation_empty(const Call *call, Ints shape, DType fallback);

// The same, with the first argument's shape, and its dtype and device unless the options name others.
Tensor *creation_empty_like(const Call *call);

#endif
