// Losses that are negative logarithms of likelihoods, element by element. They compute in at least float32.
#include <math.h>

#include "dispatch/checks.h"
#include "ops/loss/reduction.h"
#include "ops/pointwise/pointwise.h"

enum { INPUT, TARGET, WEIGHT };

static DType result_dtype(const Call *call) { return loss_dtype(TENSORS(ARG(INPUT), ARG(TARGET))); }

static Tensor *widened(const Call *call, int arg) { return OP(to, ARG(arg), dtype_for_arithmetic(result_dtype(call))); }

static void require_same_shapes(const Call *call) {
  Tensor target = seen_by_script(ARG(TARGET));
  require_shape(&target, seen_shape(ARG(INPUT)), "target");
}

// An argument that must broadcast to the input, widened. NULL if it is nil.
static Tensor *weights_for(const Call *call, int arg, const char *argument) {
  if (!ARG(arg)) {
    return NULL;
  }
  Tensor input = seen_by_script(ARG(INPUT)), weights = seen_by_script(ARG(arg));
  int64_t room[MAX_DIMS];
  REQUIRE(ints_equal(broadcast_shape(TENSORS(&input, &weights), room), shape_of(&input)),
          "%s has shape %s, which cannot be broadcast to the input's %s", argument, ints_text(shape_of(&weights)),
          ints_text(shape_of(&input)));
  return widened(call, arg);
}

static Tensor *weighted(Tensor *values, Tensor *weights) { return weights ? OP(mul, values, weights) : values; }

// The shapes are compared on shares, because a target may be this rank's own. `.data` is the reduction's position.
static bool split_same_shapes(Call *call) {
  Split split = align_broadcast(call);
  return split.partition && run_loss_on_shares(call, *(const int *)call->op->data, split);
}

static bool split_multilabel(Call *call) {
  if (is_split(ARG(INPUT)) && ARG(TARGET)->ndim == ARG(INPUT)->ndim) {
    align_samples(call, TARGET, ARG(INPUT)->split);
  }
  return split_decomposes(call);
}

// ---- Two classes, by logits ----

POINTWISE_BACKWARD(_logistic_loss, GIVE(back, 0, OP(_logistic_loss_backward, t.grad, t.a, t.b, t.c));
                   GIVE(back, 1, OP(neg, OP(mul, t.grad, OP(logsigmoid, t.a))));
                   GIVE(back, 2, OP(neg, OP(mul, t.grad, OP(logsigmoid, OP(neg, t.a))))))
POINTWISE_OPERATOR(_logistic_loss, logistic_loss, INTERNAL, "Tensor input, Operand positive, Operand negative",
                   "-positive * logsigmoid(x) - negative * logsigmoid(-x). A weight of 0 also cancels an infinity.",
                   REAL_DTYPE, USES_A | USES_B | USES_C, USES_A, USES_A);

POINTWISE_BACKWARD(_logistic_loss_backward, GIVE(back, 0, OP(_logistic_loss_backward, t.grad, t.b, t.c, t.d));
                   GIVE(back, 1,
                        OP(_sigmoid_backward, OP(mul, OP(mul, t.grad, t.a), OP(add, t.c, t.d)), OP(sigmoid, t.b)));
                   GIVE(back, 2, OP(_logistic_loss_backward, OP(mul, t.grad, t.a), t.b, 1, 0));
                   GIVE(back, 3, OP(_logistic_loss_backward, OP(mul, t.grad, t.a), t.b, 0, 1)))
POINTWISE_OPERATOR(_logistic_loss_backward, logistic_loss_backward, INTERNAL,
                   "Tensor grad, Tensor input, Operand positive, Operand negative", "The gradient of _logistic_loss.",
                   REAL_DTYPE, USES_B | USES_C | USES_D, USES_A | USES_B | USES_C | USES_D, USES_A | USES_B,
                   USES_A | USES_B);

static Tensor *logistic_losses(const Call *call, Tensor *positive_weight) {
  require_real(ARG(INPUT), "input");
  require_same_shapes(call);
  Tensor *target = widened(call, TARGET), *weight = weights_for(call, WEIGHT, "weight");
  return OP(_logistic_loss, widened(call, INPUT), weighted(weighted(target, positive_weight), weight),
            weighted(OP(sub, 1, target), weight));
}

static Tensor *with_logits_composite(Call *call) {
  require_real(ARG(TARGET), "target");
  return reduced_loss(logistic_losses(call, weights_for(call, 4, "pos_weight")), call->args[3], result_dtype(call));
}

OPERATOR(binary_cross_entropy_with_logits, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor target, Tensor? weight, " LOSS_REDUCTION ", Tensor? pos_weight",
         "The cross entropy of sigmoid(input) against probabilities, computed stably.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = with_logits_composite, .data = &(const int){3}, .split = split_same_shapes);

static Tensor *multilabel_composite(Call *call) {
  return reduced_loss(OP(mean, logistic_losses(call, NULL), -1), call->args[3], result_dtype(call));
}

OPERATOR(multilabel_soft_margin_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, Tensor? weight, " LOSS_REDUCTION,
         "The mean of binary_cross_entropy_with_logits over the classes of each sample (N, C).",
         .flags = OP_AUTOCAST_FLOAT32, .composite = multilabel_composite, .split = split_multilabel);

static Tensor *soft_margin_composite(Call *call) {
  require_same_shapes(call);
  Tensor *losses = OP(_logistic_loss, OP(mul, widened(call, INPUT), widened(call, TARGET)), 1, 0);
  return reduced_loss(losses, call->args[2], result_dtype(call));
}

OPERATOR(soft_margin_loss, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, " LOSS_REDUCTION,
         "log(1 + exp(-target * input)), for targets of 1 and -1.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = soft_margin_composite, .data = &(const int){2}, .split = split_same_shapes);

// ---- Two classes, by probabilities ----

// PyTorch's bounds, which keep the loss and its gradient finite at 0 and 1.
#define LEAST_LOG (-100)
#define LEAST_VARIANCE 1e-12

static Tensor *bounded_log(Tensor *probability) { return OP(clamp, OP(log, probability), LEAST_LOG); }
static Tensor *bounded_log_of_rest(Tensor *probability) {
  return OP(clamp, OP(log1p, OP(neg, probability)), LEAST_LOG);
}

static Tensor *bernoulli_loss_forward(Call *call) {
  Tensor *input = ARG(INPUT), *target = ARG(TARGET);
  save(call, INPUT, input);
  save(call, TARGET, target);
  return OP(sub, OP(mul, OP(sub, target, 1), bounded_log_of_rest(input)), OP(mul, target, bounded_log(input)));
}

static void bernoulli_loss_backward(const Backward *back) {
  Tensor *input = saved(back, INPUT);
  GIVE(back, INPUT,
       OP(div, OP(mul, back->grad, OP(sub, input, saved(back, TARGET))),
          OP(clamp, OP(mul, input, OP(sub, 1, input)), LEAST_VARIANCE)));
  GIVE(back, TARGET, OP(neg, OP(mul, back->grad, OP(clamp, OP(logit, input), LEAST_LOG, -LEAST_LOG))));
}

OPERATOR(_bernoulli_loss, INTERNAL, "Tensor input, Tensor target", "binary_cross_entropy of each element, unchecked.",
         .forward = bernoulli_loss_forward, .backward = bernoulli_loss_backward, .split = split_pointwise);

static Tensor *is_probability(Tensor *values) { return OP(eq, values, OP(clamp, OP(detach, values), 0, 1)); }

static Tensor *binary_cross_entropy_composite(Call *call) {
  require_real(ARG(INPUT), "input");
  require_real(ARG(TARGET), "target");
  require_same_shapes(call);
  OP(_require_all, is_probability(ARG(INPUT)), "input element",
     "is not between 0 and 1; for logits use binary_cross_entropy_with_logits");
  OP(_require_all, is_probability(ARG(TARGET)), "target element", "is not between 0 and 1");
  Tensor *losses = OP(_bernoulli_loss, widened(call, INPUT), widened(call, TARGET));
  return reduced_loss(weighted(losses, weights_for(call, WEIGHT, "weight")), call->args[3], result_dtype(call));
}

OPERATOR(binary_cross_entropy, DDP_AS_FUNCTIONAL, "Tensor input, Tensor target, Tensor? weight, " LOSS_REDUCTION,
         "The cross entropy of probabilities against probabilities. Logarithms count as at least -100.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = binary_cross_entropy_composite, .data = &(const int){3},
         .split = split_same_shapes);

// ---- Other distributions ----

static Tensor *kl_div_composite(Call *call) {
  enum { BATCH_MEAN = GLOBAL_MEAN + 1 };
  Value reduction = call->args[2];
  Tensor *input = widened(call, INPUT), *target = widened(call, TARGET);
  Tensor *losses = call->args[3].integer
                       ? OP(mul, OP(exp, target), OP(sub, target, input))
                       : OP(mul, target, OP(sub, OP(log, OP(where, OP(eq, target, 0), 1, target)), input));
  if (reduction.integer == BATCH_MEAN) {
    const int64_t all_but_first[MAX_DIMS] = {1, 2, 3, 4, 5, 6, 7};
    losses = losses->ndim > 1 ? OP(sum, losses, ((Ints){all_but_first, losses->ndim - 1})) : losses;
    reduction.integer = MEAN;
  }
  return reduced_loss(losses, reduction, result_dtype(call));
}

OPERATOR(kl_div, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor target, {mean|sum|none|global_mean|batchmean} reduction = mean, Bool log_target = false",
         "target * (log(target) - input), for log-probabilities in input. The divergence of samples is batchmean.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = kl_div_composite, .split = split_decomposes);

static Tensor *poisson_composite(Call *call) {
  const Value *args = call->args;
  Tensor *input = widened(call, INPUT), *target = widened(call, TARGET);
  Tensor *losses = args[2].integer ? OP(sub, OP(exp, input), OP(mul, target, input))
                                   : OP(sub, input, OP(mul, target, OP(log, OP(add, input, args[4]))));
  if (args[3].integer) {
    Tensor *count = OP(clamp, target, 1);
    Tensor *stirling = OP(add, OP(sub, OP(mul, OP(add, count, 0.5), OP(log, count)), count), log(2 * M_PI) / 2);
    losses = OP(add, losses, OP(where, OP(gt, target, 1), stirling, 0));
  }
  return reduced_loss(losses, args[5], result_dtype(call));
}

OPERATOR(poisson_nll_loss, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor target, Bool log_input = true, Bool full = false, Number eps = 1e-8, " LOSS_REDUCTION,
         "The negative log-likelihood of counts, at the rates exp(input). With full, Stirling's log(target!) is added.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = poisson_composite, .split = split_decomposes);

static Tensor *gaussian_composite(Call *call) {
  enum { VARIANCE = 2, FULL, EPS, REDUCTION };
  Ints shape = seen_shape(ARG(INPUT));
  if (shape.count > 0 && ints_equal(seen_shape(ARG(VARIANCE)), (Ints){shape.at, shape.count - 1})) {
    ARG(VARIANCE) = OP(unsqueeze, ARG(VARIANCE), -1);
  }
  Tensor *variance = weights_for(call, VARIANCE, "var"), *given = OP(detach, variance);
  OP(_require_all, OP(logical_not, OP(lt, given, 0)), "var element", "is negative");
  // The bound changes the value, but lets the gradient through.
  variance = OP(add, variance, OP(clamp, OP(sub, call->args[EPS], given), 0));
  Tensor *squares = OP(square, OP(sub, widened(call, INPUT), widened(call, TARGET)));
  Tensor *doubled = OP(add, OP(div, squares, variance), OP(log, variance));
  return reduced_loss(OP(add, call->args[FULL].integer ? log(2 * M_PI) / 2 : 0, doubled, 0.5), call->args[REDUCTION],
                      result_dtype(call));
}

OPERATOR(gaussian_nll_loss, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor target, Operand var, Bool full = false, Number eps = 1e-6, " LOSS_REDUCTION,
         "The negative log-likelihood of targets, under normal distributions of means input and variances var.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_HOST_SCALARS, .composite = gaussian_composite, .split = split_decomposes);
