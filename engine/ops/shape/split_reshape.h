// What becomes of a split when a tensor gets another shape, which has as many elements as the whole.
#ifndef DDP_OPS_SHAPE_SPLIT_RESHAPE_H
#define DDP_OPS_SHAPE_SPLIT_RESHAPE_H

#include "dispatch/operator.h"

// The split under which every element stays on its rank, or one without a partition if the shape has none.
Split split_after_reshape(const Tensor *input, Ints shape);

// For such a shape: a copy that is split evenly along its first long dimension. NULL if it has no elements to split.
Tensor *redistributed_reshape(Tensor *input, Ints shape);

#endif
