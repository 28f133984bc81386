// Losses that compare two tensors element by element. They compute in at least float32.
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/loss/loss_counts.h"
#include "ops/loss/reduction.h"

enum { INPUT, TARGET };

static DType result_dtype(const Call *call) {
  DType dtype = promoted_dtype(TENSORS(call->args[INPUT].tensor, call->args[TARGET].tensor));
  if (!dtype_is_real(dtype)) {
    require_real(call->args[INPUT].tensor, "input");
  }
  return dtype;
}

static Tensor *widened(const Call *call, int arg) {
  return OP(to, call->args[arg], dtype_for_arithmetic(result_dtype(call)));
}

static Tensor *difference(const Call *call) { return OP(sub, widened(call, INPUT), widened(call, TARGET)); }

static Tensor *reduced(const Call *call, Tensor *losses, Value reduction) {
  if (reduction.integer == MEAN) {
    losses = local_mean_loss(losses, NULL);
  } else if (reduction.integer == SUM) {
    losses = OP(sum, losses);
  } else if (reduction.integer == SPLIT_MEAN) {
    losses = split_mean_loss(OP(sum, losses), VALUE(losses->numel));
  } else if (reduction.integer == GLOBAL_MEAN) {
    losses = OP(_global_mean, OP(sum, losses), losses->numel);
  }
  return OP(to, losses, result_dtype(call));
}

static Tensor *mse_loss_composite(Call *call) { return reduced(call, OP(square, difference(call)), call->args[2]); }
static Tensor *l1_loss_composite(Call *call) { return reduced(call, OP(abs, difference(call)), call->args[2]); }

static bool split_elementwise_loss(Call *call) {
  Split split = align_broadcast(call);
  return split.partition &&
         run_loss_on_shares(call, call->op == OP_NAMED(binary_cross_entropy_with_logits) ? 3 : 2, split);
}

OPERATOR(mse_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION, "The squared error.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = mse_loss_composite, .split = split_elementwise_loss);
OPERATOR(l1_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION, "The absolute error.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = l1_loss_composite, .split = split_elementwise_loss);

static Tensor *smooth_l1_loss_composite(Call *call) {
  double beta = call->args[3].number;
  REQUIRE(beta >= 0, "beta must be at least 0, not %g", beta);
  Tensor *error = difference(call);
  if (beta == 0) {
    return reduced(call, OP(abs, error), call->args[2]);
  }
  // One formula for both parts. With `where`, an infinite error would meet the parabola's gradient of 0, and make NaN.
  Tensor *clamped = OP(clamp, error, -beta, beta);
  return reduced(call, OP(mul, OP(div, clamped, beta), OP(sub, error, clamped, 0.5)), call->args[2]);
}

OPERATOR(smooth_l1_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION ", Number beta = 1",
         "The absolute error, rounded to a parabola within beta of 0.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = smooth_l1_loss_composite, .split = split_elementwise_loss);

static Tensor *weights_for(const Tensor *input, Tensor *weights, const char *argument) {
  int64_t room[MAX_DIMS];
  REQUIRE(ints_equal(broadcast_shape(TENSORS((Tensor *)input, weights), room), shape_of(input)),
          "%s has shape %s, which cannot be broadcast to the input's %s", argument, ints_text(shape_of(weights)),
          ints_text(shape_of(input)));
  return OP(to, weights, input->dtype);
}

static Tensor *binary_cross_entropy_composite(Call *call) {
  Tensor *weight = call->args[2].tensor, *positive_weight = call->args[4].tensor;
  require_real(call->args[INPUT].tensor, "input");
  require_real(call->args[TARGET].tensor, "target");
  require_shape(call->args[TARGET].tensor, shape_of(call->args[INPUT].tensor), "target");
  Tensor *input = widened(call, INPUT), *target = widened(call, TARGET);
  Tensor *log_probability = OP(logsigmoid, input);
  if (positive_weight) {
    Tensor *extra = OP(mul, OP(sub, weights_for(input, positive_weight, "pos_weight"), 1), target);
    log_probability = OP(mul, log_probability, OP(add, extra, 1));
  }
  Tensor *losses = OP(sub, OP(mul, OP(sub, 1, target), input), log_probability);
  return reduced(call, weight ? OP(mul, losses, weights_for(input, weight, "weight")) : losses, call->args[3]);
}

OPERATOR(binary_cross_entropy_with_logits, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor target, Tensor? weight, " LOSS_REDUCTION ", Tensor? pos_weight",
         "The cross entropy of sigmoid(input) against probabilities, computed stably.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = binary_cross_entropy_composite, .split = split_elementwise_loss);
