// The rules of reductions for split tensors. Over the split dimension, only the ranks' partial results travel.
#ifndef DDP_OPS_REDUCE_SPLIT_REDUCTIONS_H
#define DDP_OPS_REDUCE_SPLIT_REDUCTIONS_H

#include "dispatch/operator.h"

bool split_sum(Call *call);
bool split_mean(Call *call);
bool split_prod(Call *call);
bool split_amax(Call *call);
bool split_amin(Call *call);
bool split_argmax(Call *call);
bool split_argmin(Call *call);
bool split_max(Call *call);
bool split_min(Call *call);
bool split_any(Call *call);
bool split_all(Call *call);
bool split_cumsum(Call *call);

// The product of what each rank computed from its share of `partition`, as an ordinary tensor.
Tensor *product_over_ranks(Tensor *partial, const Partition *partition);

// The number that never wins the search for the largest value of a dtype, or for the smallest.
Tensor *losing_value(DType dtype, bool largest);

#endif
