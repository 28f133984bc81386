// Mixed precision: converts the arguments of a script's calls, by the OP_AUTOCAST flag of each operator.
//
// Only a script's own calls are converted. So a composite operator sees one set of dtypes, and backward, which is
// written in C, sees those that its forward saw. float64, integers and plain numbers are never converted.
//
// A weight's bfloat16 copy is kept until the outermost region ends or the weight's version moves on. Only the values
// are shared: each use has its own step in the graph, so the gradients of several uses add up in float32.
// A frozen weight's copy outlasts regions (dispatch/frozen_weights.h).
#ifndef DDP_DISPATCH_AUTOCAST_H
#define DDP_DISPATCH_AUTOCAST_H

#include "dispatch/operator.h"

extern bool autocast_is_on;

static inline bool autocast_applies_to(const Operator *op) {
  return autocast_is_on && (op->flags & (OP_AUTOCAST_BFLOAT16 | OP_AUTOCAST_FLOAT32 | OP_AUTOCAST_WIDEST));
}

// Replaces the call's tensors, which must be dense and up to date, by copies that the pool owns.
void autocast_arguments(Call *call);

// Whether a convolution's weight is left float32, for kernels that round it as they read it.
bool autocast_spares_filters(const Tensor *input, const Tensor *weight);

// Whether backward should have a kernel write this argument's gradient as float32, though its inputs are narrower.
// That saves a conversion. Only the CPU's kernels can, and the result cannot be differentiated again.
static inline bool autocast_widens(const Backward *back, int arg) {
  return item_form(back, arg, 0)->dtype == DTYPE_FLOAT32 && back->grad->device == DEVICE_CPU && !modes.grad_enabled;
}

// For whoever changes memory without moving its version on.
void autocast_forget_weights(void);

#endif
