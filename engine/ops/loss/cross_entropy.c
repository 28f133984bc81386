// Cross entropy and negative log-likelihood.
//
// Scores are arranged as rows of classes, a fused operator gives each row's loss, and ordinary operators reduce them.
// Nothing is read back from the device.
#include "backend/cross_entropy.h"

#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/loss/class_losses.h"
#include "ops/loss/reduction.h"

enum { SCORES, TARGET, WEIGHT };

static Tensor *widened(Tensor *tensor) { return OP(to, tensor, dtype_for_arithmetic(tensor->dtype)); }

// ---- The loss of each row: see kernels/cross_entropy.h ----

enum { IGNORED = WEIGHT + 1, SMOOTHING, ARE_LOGITS };

static Tensor *cross_entropy_reference(Call *call) {
  const Value *args = call->args;
  Tensor *is_ignored = OP(eq, args[TARGET], args[IGNORED]);
  // An ignored row's scores may be anything, even NaN.
  Tensor *terms = OP(masked_fill, widened(args[SCORES].tensor), OP(unsqueeze, is_ignored, 1), 0);
  if (args[ARE_LOGITS].integer) {
    terms = OP(log_softmax, terms, 1);
  }
  if (args[WEIGHT].tensor) {
    terms = OP(mul, terms, args[WEIGHT]);
  }
  Tensor *labels = OP(unsqueeze, usable_labels(args[TARGET].tensor, is_ignored), 1);
  double smoothing = args[SMOOTHING].number;
  Tensor *losses = OP(mul, OP(squeeze, OP(gather, terms, 1, labels), 1), smoothing - 1);
  if (smoothing > 0) {
    losses = OP(sub, losses, OP(mul, OP(sum, terms, 1), smoothing / (double)terms->shape[1]));
  }
  return OP(masked_fill, losses, is_ignored, 0);
}

static bool cross_entropy_is_fused(const Call *call) {
  const Tensor *weight = call->args[WEIGHT].tensor;
  return backend_for(call->device)->cross_entropy && call->args[SCORES].tensor->numel > 0 &&
         !(weight && weight->requires_grad);
}

static CrossEntropy label_loss_of(const Value *args, Tensor *scores, Tensor *labels, Tensor *weight,
                                  Tensor *normalizers) {
  return (CrossEntropy){.scores = &as_contiguous(scores)->array,
                        .labels = &as_contiguous(labels)->array,
                        .weight = array_or_null(as_contiguous(weight)),
                        .normalizers = array_or_null(normalizers),
                        .ignored = args[IGNORED].integer,
                        .smoothing = args[SMOOTHING].number};
}

static Tensor *cross_entropy_forward(Call *call) {
  const Value *args = call->args;
  Tensor *scores = args[SCORES].tensor;
  DType dtype = dtype_for_arithmetic(scores->dtype);
  Tensor *losses = tensor_empty(INTS(scores->shape[0]), dtype, call->device);
  Tensor *normalizers = args[ARE_LOGITS].integer ? tensor_empty(INTS(scores->shape[0], 2), dtype, call->device) : NULL;
  CrossEntropy loss = label_loss_of(args, scores, args[TARGET].tensor, args[WEIGHT].tensor, normalizers);
  backend_for(call->device)->cross_entropy->forward(&losses->array, &loss);
  save(call, 0, normalizers);
  return losses;
}

static void cross_entropy_backward(const Backward *back) {
  Tensor *scores = saved_arg(back, SCORES), *weight = is_given(back->args[WEIGHT]) ? saved_arg(back, WEIGHT) : NULL;
  CrossEntropy loss = label_loss_of(back->args, scores, saved_arg(back, TARGET), weight, saved(back, 0));
  Tensor *scores_grad = tensor_empty(shape_of(scores), scores->dtype, scores->device);
  backend_for(scores->device)->cross_entropy->backward(&scores_grad->array, &as_contiguous(back->grad)->array, &loss);
  GIVE(back, SCORES, scores_grad);
}

OPERATOR(_cross_entropy, INTERNAL,
         "Tensor scores, Tensor labels, Tensor? weight, Int ignored, Number smoothing, Bool are_logits",
         "The loss of each row of class scores.", .composite = cross_entropy_reference,
         .forward = cross_entropy_forward, .backward = cross_entropy_backward, .is_fused = cross_entropy_is_fused);

// ---- What users call ----

enum { IGNORE_INDEX = WEIGHT + 1, REDUCTION, LABEL_SMOOTHING };

#define LOSS_SIGNATURE "Tensor input, Tensor target, Tensor? weight, Int ignore_index = -100, " LOSS_REDUCTION

typedef struct Problem {
  Tensor *rows;   // (N, C)
  Tensor *weight; // Of the arithmetic type.
  Form losses;    // The input's shape without the classes, and its dtype.
} Problem;

static Tensor *classes_last(Tensor *tensor, Ints shape) {
  if (tensor->ndim > 2) {
    int64_t order[MAX_DIMS] = {0, 2, 3, 4, 5, 6, 7};
    order[tensor->ndim - 1] = 1;
    tensor = OP(permute, tensor, ((Ints){order, tensor->ndim}));
  }
  return tensor->ndim == 2 ? tensor : OP(reshape, tensor, shape);
}

static Problem read_problem(const Value *args) {
  Tensor *input = args[SCORES].tensor, *weight = args[WEIGHT].tensor;
  require_real(input, "input");
  int class_dim = input->ndim > 1 ? 1 : 0;
  REQUIRE(input->ndim > 0 && input->shape[class_dim] > 0,
          "input must have shape (N, C, ...) or (C), with at least one class, not %s", ints_text(shape_of(input)));
  int64_t classes = input->shape[class_dim];
  Problem problem = {.losses = form_of(input)};
  problem.losses.ndim--;
  for (int d = class_dim; d < problem.losses.ndim; d++) {
    problem.losses.shape[d] = input->shape[d + 1];
  }
  problem.rows = classes_last(input, INTS(input->numel / classes, classes));
  problem.weight = checked_class_weights(weight, classes, input->dtype);
  return problem;
}

static Tensor *label_loss(const Value *args, double smoothing, bool are_logits) {
  Problem problem = read_problem(args);
  Tensor *target = args[TARGET].tensor;
  bool is_one_label = problem.losses.ndim == 0 && target->ndim == 1 && target->numel == 1;
  REQUIRE(is_one_label || ints_equal(shape_of(target), form_shape(&problem.losses)),
          "target has shape %s, but input %s needs labels of shape %s", ints_text(shape_of(target)),
          ints_text(shape_of(args[SCORES].tensor)), ints_text(form_shape(&problem.losses)));
  int64_t ignored = args[IGNORE_INDEX].integer;
  Tensor *labels = checked_labels(target, problem.rows->shape[1], ignored);
  Tensor *losses = OP(_cross_entropy, problem.rows, labels, problem.weight, ignored, smoothing, are_logits);
  Tensor *count = takes_mean(args[REDUCTION]) ? total_label_weight(labels, ignored, problem.weight) : NULL;
  return reduce_class_losses(losses, count, args[REDUCTION], &problem.losses);
}

static Tensor *probability_loss(const Value *args, double smoothing) {
  Problem problem = read_problem(args);
  Tensor *target = args[TARGET].tensor;
  REQUIRE(
      ints_equal(shape_of(target), shape_of(args[SCORES].tensor)),
      "target is %s, but must be int64 labels of shape %s or probabilities of shape %s; for labels use target:long()",
      tensor_text(target), ints_text(form_shape(&problem.losses)), ints_text(shape_of(args[SCORES].tensor)));
  REQUIRE(args[IGNORE_INDEX].integer < 0, "ignore_index is %" PRId64 ", but works only with labels, not probabilities",
          args[IGNORE_INDEX].integer);
  Tensor *shares = classes_last(widened(target), shape_of(problem.rows));
  if (smoothing > 0) {
    shares = OP(add, OP(mul, shares, 1 - smoothing), smoothing / (double)problem.rows->shape[1]);
  }
  if (problem.weight) {
    shares = OP(mul, shares, problem.weight);
  }
  Tensor *losses = OP(neg, OP(sum, OP(mul, OP(log_softmax, widened(problem.rows), 1), shares), 1));
  return reduce_class_losses(losses, NULL, args[REDUCTION], &problem.losses);
}

static Tensor *cross_entropy_composite(Call *call) {
  double smoothing = call->args[LABEL_SMOOTHING].number;
  REQUIRE(smoothing >= 0 && smoothing <= 1, "label_smoothing must be from 0 to 1, not %g", smoothing);
  return dtype_is_real(call->args[TARGET].tensor->dtype) ? probability_loss(call->args, smoothing)
                                                         : label_loss(call->args, smoothing, true);
}

static bool split_class_loss(Call *call) {
  const Tensor *scores = ARG(SCORES), *target = ARG(TARGET);
  bool has_labels = !dtype_is_real(target->dtype);
  Split split = scores->split;
  if (!is_split(scores) && is_split(target)) {
    split = (Split){target->split.partition, target->split.dim + (has_labels && target->split.dim > 0)};
  }
  if (!split.partition || split.dim == 1 || scores->ndim < 2 || target->ndim != scores->ndim - has_labels) {
    return false;
  }
  Split of_losses = {split.partition, split.dim - (split.dim > 0)};
  align_argument(call, SCORES, split);
  align_argument(call, TARGET, has_labels ? of_losses : split);
  align_argument(call, WEIGHT, (Split){NULL, NO_DIM});
  return run_loss_on_shares(call, REDUCTION, of_losses);
}

OPERATOR(cross_entropy, DDP_AS_FUNCTIONAL, LOSS_SIGNATURE ", Number label_smoothing = 0",
         "The cross entropy of logits (N, C, ...) against labels from 1 to C, or against probabilities.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = cross_entropy_composite, .split = split_class_loss);

static Tensor *nll_loss_composite(Call *call) { return label_loss(call->args, 0, false); }

OPERATOR(nll_loss, DDP_AS_FUNCTIONAL, LOSS_SIGNATURE,
         "The negative log-likelihood of labels from 1 to C, given log-probabilities (N, C, ...).",
         .flags = OP_AUTOCAST_FLOAT32, .composite = nll_loss_composite, .split = split_class_loss);
