// Collectives (collective.h) on tensors, which may lie on a GPU. The first one there sets up the group's GPU transport.
#ifndef DDP_COMM_TENSOR_COLLECTIVE_H
#define DDP_COMM_TENSOR_COLLECTIVE_H

#include "comm/collective.h"

// A call at the current script line that reduces a contiguous tensor in place. Its shape and dtype go into the
// signature.
Request collective_on_tensor(Group *group, const char *name, Tensor *tensor, ReduceOp op);

// In these three, `parts` has each rank's number of elements, and must last until the call is done or in the
// background. All tensors are contiguous. In a group of one they copy at once.
//
// The first two have the same parts on all ranks, and `part` may be this rank's window on `whole`. A joined rank
// shadows them only if its part is empty, or if the signature has `has_even_parts`.
Request collective_all_gather(Group *group, const char *name, Tensor *whole, Tensor *part, const int64_t *parts);
Request collective_reduce_scatter(Group *group, const char *name, Tensor *whole, Tensor *part, const int64_t *parts,
                                  ReduceOp op);

// The caller has made sure that each rank expects what the others send it. First dimensions may differ.
Request collective_all_to_all(Group *group, const char *name, Tensor *sent, const int64_t *parts, Tensor *received,
                              const int64_t *received_parts);

// Parts, in the pool, whose rows differ by at most one, the larger first.
int64_t *even_parts(const Group *group, int64_t rows, int64_t row_length);

// The transport for memory on `device`. The first request for a GPU's is a collective, which ranks that disagree see
// as the call `purpose`.
Transport *group_transport(Group *group, Device device, Signature purpose);

#endif
