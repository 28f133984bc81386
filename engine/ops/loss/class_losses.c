#include "ops/loss/class_losses.h"

#include "dispatch/checks.h"
#include "ops/loss/loss_counts.h"

Tensor *checked_labels(Tensor *target, int64_t classes, int64_t ignored) {
  IndexRange range = {.limit = classes, .has_ignored = true, .ignored = ignored};
  Tensor *labels = target->dtype == DTYPE_UINT8 ? as_dtype(target, DTYPE_INT64) : target;
  labels = checked_indices(labels, range, "target", "classes");
  return labels->ndim == 1 ? labels : OP(reshape, labels, INTS(labels->numel));
}

Tensor *checked_class_weights(Tensor *weight, int64_t classes, DType scores) {
  if (!weight) {
    return NULL;
  }
  require_real(weight, "weight");
  require_shape(weight, INTS(classes), "weight");
  return OP(to, weight, dtype_for_arithmetic(scores));
}

Tensor *total_label_weight(Tensor *labels, int64_t ignored, Tensor *weight) {
  if (!weight) {
    return OP(sum, OP(ne, labels, ignored));
  }
  Tensor *is_ignored = OP(eq, labels, ignored);
  return OP(sum, OP(masked_fill, OP(gather, weight, 0, usable_labels(labels, is_ignored)), is_ignored, 0));
}

Tensor *reduce_class_losses(Tensor *losses, Tensor *count, Value reduction, const Form *form) {
  Tensor *result;
  switch (reduction.integer) {
  case NONE:
    result = OP(reshape, losses, form_shape(form));
    break;
  case SUM:
    result = OP(sum, losses);
    break;
  case SPLIT_MEAN:
    result = split_mean_loss(OP(sum, losses), count ? VALUE(count) : VALUE(losses->numel));
    break;
  case GLOBAL_MEAN:
    result = OP(_global_mean, OP(sum, losses), count ? VALUE(count) : VALUE(losses->numel));
    break;
  default:
    result = local_mean_loss(losses, count);
  }
  return OP(to, result, form->dtype);
}
