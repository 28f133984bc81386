// What the losses of class labels share.
#ifndef DDP_OPS_LOSS_CLASS_LOSSES_H
#define DDP_OPS_LOSS_CLASS_LOSSES_H

#include "ops/loss/reduction.h"

// The labels as one list of int64, whose range the back end checks.
Tensor *checked_labels(Tensor *target, int64_t classes, int64_t ignored);

// In the arithmetic type of the scores. NULL stays NULL.
Tensor *checked_class_weights(Tensor *weight, int64_t classes, DType scores);

// Ignored rows get a label that can be looked up.
static inline Tensor *usable_labels(Tensor *labels, Tensor *is_ignored) {
  return OP(masked_fill, labels, is_ignored, 1);
}

static inline bool takes_mean(Value reduction) { return reduction.integer != SUM && reduction.integer != NONE; }

// What a mean divides by.
Tensor *total_label_weight(Tensor *labels, int64_t ignored, Tensor *weight);

// Reduces each row's loss, or their sum. A mean divides by `count`, or else by the number of losses. `form` has the
// result's dtype, and its shape without a reduction.
Tensor *reduce_class_losses(Tensor *losses, Tensor *count, Value reduction, const Form *form);

#endif
