// What operators that draw share.
#ifndef DDP_OPS_RANDOM_RANDOM_H
#define DDP_OPS_RANDOM_RANDOM_H

#include "dispatch/operator.h"

// The last parameter of an operator that can draw from a generator instead of the streams.
#define GENERATOR_OPTION "Generator? generator"

// That argument, or nil if the operator has no such parameter.
static inline Value generator_of(const Call *call) {
  Value last = call->args[call->arg_count - 1];
  return last.kind == DDP_GENERATOR ? last : NIL;
}

// Notes on the result of a draw from the streams that it differs between ranks, if it does.
Tensor *marked_if_own(Tensor *result, Split split);

// Fills a new tensor with one draw, from the call's generator or the streams. With a split, it is a share of the draw.
Tensor *fill_drawn(const Call *call, Tensor *tensor, Split split, Distribution distribution, double a, double b);

// As marked_if_own, unless the call has a generator.
Tensor *marked_as_drawn(const Call *call, Tensor *result, Split split);

// A draw that is to replace the elements of the call's first argument, and the replacing.
Tensor *draw_for_input(const Call *call, DType dtype, Distribution distribution, double a, double b);
Tensor *replace_input(const Call *call, Tensor *values);

#endif
