// Reads an operator's signature, and fits the arguments of a call to it.
#ifndef DDP_DISPATCH_SIGNATURE_H
#define DDP_DISPATCH_SIGNATURE_H

#include "dispatch/operator.h"

// Room for the short lists that fitting makes.
typedef struct ListRoom {
  int64_t integers[32];
  int used;
} ListRoom;

// Fills `bound` and returns the number of parameters. Values `from_script` count dimensions from 1, and their
// whole numbers are integers.
int signature_bind(const Operator *op, const Value *given, int count, bool from_script, Value *bound, ListRoom *room);

// How many calls were fitted so far.
int64_t signature_calls(const Operator *op);

// The position of the Device parameter, or -1.
int signature_device_position(const Operator *op);
// The position of the first Dim or Dims parameter, or -1.
int signature_dim_position(const Operator *op);
const char *signature_parameter_name(const Operator *op, int position);

#endif
