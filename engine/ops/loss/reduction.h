// How a loss reduces its elements.
#ifndef DDP_OPS_LOSS_REDUCTION_H
#define DDP_OPS_LOSS_REDUCTION_H

#include "dispatch/operator.h"

#define LOSS_REDUCTION "{mean|sum|none|global_mean} reduction = mean"

// The last is for the split rule alone: the mean of a split batch.
enum { MEAN, SUM, NONE, GLOBAL_MEAN, SPLIT_MEAN };

// The dtype of a loss of these tensors: their promoted one, which must be real.
DType loss_dtype(Tensors tensors);

// Applies a reduction to the losses, and converts the result. It also serves a composite under split_decomposes.
Tensor *reduced_loss(Tensor *losses, Value reduction, DType dtype);

// The whole batch's sum over its count, given those of this rank's share.
Tensor *split_mean_loss(Tensor *sum, Value count);

// Ends the split rule of a loss whose arguments are aligned. `split` is that of its unreduced elements.
bool run_loss_on_shares(Call *call, int reduction_arg, Split split);

#endif
