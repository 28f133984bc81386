// What operators that draw share.
#ifndef DDP_OPS_RANDOM_RANDOM_H
#define DDP_OPS_RANDOM_RANDOM_H

#include "core/tensor.h"

// Notes on the result of a draw that it differs between ranks, if it does.
Tensor *marked_if_own(Tensor *result, Split split);

#endif
