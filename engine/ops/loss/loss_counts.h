// The warning about losses that each rank averages over a different number of elements.
//
// Such a loss marks its node with its count. A backward adds up the marks that it reaches, and the sum rides in the
// exchange that the backward makes anyway.
#ifndef DDP_OPS_LOSS_LOSS_COUNTS_H
#define DDP_OPS_LOSS_LOSS_COUNTS_H

#include "autograd/graph.h"
#include "comm/group.h"

// Marks and returns `loss`, a mean over `elements`. `counted` may be a scalar that says how many of them count. It is
// read only on the host, since a GPU must not be waited for.
Tensor *local_mean_loss(Tensor *loss, int64_t elements, Tensor *counted);

// A share for a call (group.h): 0 if none of the nodes is such a loss.
int64_t loss_count_among(Node *const *nodes, int node_count);

// Warns, once in a job, if these shares of the group's ranks differ.
void warn_of_unequal_loss_counts(const Group *group, const int64_t *shares);

#endif
