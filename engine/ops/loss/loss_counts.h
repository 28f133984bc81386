// Losses that are a mean over this rank's own elements.
//
// The mean of such means is the whole batch's only if the ranks' counts are equal. So on several ranks the loss's node
// keeps its count, and a backward may give it another number to divide the gradient by (distributed/loss_weights.h).
#ifndef DDP_OPS_LOSS_LOSS_COUNTS_H
#define DDP_OPS_LOSS_LOSS_COUNTS_H

#include "autograd/graph.h"

typedef struct LossCount {
  Object object;
  const char *site;
  double count;
  Tensor *on_gpu; // Owned. The count instead, where the host would have to wait for it.
  Tensor *sum;    // Owned. Of the losses, if the count takes a gradient, as that of trained class weights does.

  // Owned, and set only while a backward weights the loss. The second is all ranks' mean, and goes with `sum`.
  Tensor *divisor, *whole_mean;
} LossCount;

// The sum of `losses` divided by the scalar `count`, or their mean if that is NULL.
Tensor *local_mean_loss(Tensor *losses, Tensor *count);

// NULL unless the node is such a loss.
static inline LossCount *loss_count_of(const Node *node) { return (LossCount *)node->loss_count; }

#endif
