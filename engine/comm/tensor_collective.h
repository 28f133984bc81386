// Collectives (collective.h) on tensors, which may lie on a GPU. The first one there sets up the group's GPU transport.
#ifndef DDP_COMM_TENSOR_COLLECTIVE_H
#define DDP_COMM_TENSOR_COLLECTIVE_H

#include "comm/collective.h"

// A call at the current script line that reduces a contiguous tensor in place. Its shape and dtype go into the
// signature.
Request collective_on_tensor(Group *group, const char *name, Tensor *tensor, ReduceOp op);

// The transport for memory on `device`. The first request for a GPU's is a collective, which ranks that disagree see
// as the call `purpose`.
Transport *group_transport(Group *group, Device device, Signature purpose);

#endif
