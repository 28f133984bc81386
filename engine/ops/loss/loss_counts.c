#include "ops/loss/loss_counts.h"

#include "comm/job.h"
#include "dispatch/kernel_calls.h"

enum { LOSSES, COUNT };
enum { SAVED_COUNT, SAVED_MEAN };

static Tensor *mean_loss_forward(Call *call) {
  Tensor *losses = call->args[LOSSES].tensor, *count = call->args[COUNT].tensor;
  Tensor *mean = count ? OP(div, OP(sum, losses), count) : OP(mean, losses);
  save(call, SAVED_COUNT, count);
  save(call, SAVED_MEAN, count && wants_grad(call, COUNT) ? mean : NULL);
  return mean;
}

static Tensor *converted_like(Tensor *scalar, const Tensor *model) {
  scalar = as_dtype(scalar, model->dtype);
  return scalar->device == DEVICE_CPU ? scalar : on_device(scalar, model->device);
}

static void mean_loss_backward(const Backward *back) {
  const LossCount *loss = loss_count_of(back->step->node);
  bool is_weighted = loss && loss->divisor;
  Ints shape = input_shape(back, LOSSES);
  int64_t elements = shape_numel(shape);
  Tensor *divisor = is_weighted ? converted_like(loss->divisor, back->grad) : saved(back, SAVED_COUNT);
  Tensor *each = divisor ? OP(div, back->grad, divisor) : OP(div, back->grad, elements ? elements : 1);
  GIVE(back, LOSSES, OP(expand, each, shape));
  if (needs(back, COUNT)) {
    REQUIRE(!is_weighted || !modes.grad_enabled,
            "the gradient of class weights cannot be differentiated again when each rank has a batch of its own; "
            "detach the weights, or use a loader with global_batch_size");
    Tensor *mean = is_weighted ? converted_like(loss->whole_mean, each) : saved(back, SAVED_MEAN);
    give_item(back, COUNT, 0, OP(neg, OP(mul, each, mean)));
  }
}

OPERATOR(_mean_loss, INTERNAL, "Tensor losses, Tensor? count", "See local_mean_loss.", .flags = OP_TAKES_DEFERRED,
         .forward = mean_loss_forward, .backward = mean_loss_backward);

static void destroy_loss_count(void *self) {
  LossCount *loss = self;
  release(loss->on_gpu);
  release(loss->sum);
  release(loss->divisor);
  release(loss->whole_mean);
  object_free(loss);
}

Tensor *local_mean_loss(Tensor *losses, Tensor *count) {
  Tensor *mean = OP(_mean_loss, losses, count);
  if (!mean->node || job_world()->size == 1) {
    return mean;
  }
  LossCount *loss = object_new(sizeof *loss, destroy_loss_count);
  loss->site = mean->node->site;
  if (count && count->device != DEVICE_CPU) {
    loss->on_gpu = retain(tensor_alias(count));
  } else {
    loss->count = count ? read_number(count) : (double)losses->numel;
  }
  if (count && count->requires_grad) {
    loss->sum = retain(OP(sum, tensor_alias(losses)));
  }
  mean->node->loss_count = retain(loss);
  return mean;
}
