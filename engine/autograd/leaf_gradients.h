// Stores the finished gradients of leaves. One that is a deferred sum may wait, to be computed with its siblings.
#ifndef DDP_AUTOGRAD_LEAF_GRADIENTS_H
#define DDP_AUTOGRAD_LEAF_GRADIENTS_H

#include "autograd/pass_state.h"

void finish_leaf(BackwardPass *pass);

// Stores the gradients that have been computed meanwhile, or all of them.
void store_postponed(BackwardPass *pass, bool stores_all);

// A script's function may read any gradient that is finished.
bool ends_postponement(const BackwardPass *pass);

#endif
