// Batch normalisation.
//
// batch_norm measures the batch, calls a fused operator that has no side effects, and only then moves the running
// statistics. So a failure leaves them alone, and running the reference form again for a second derivative does too.
#include "ops/nn/batch_norm.h"

#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/fusion.h"
#include "dispatch/fusion_patterns.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

// ---- Layouts ----

static bool has_channels_last(const Tensor *tensor) {
  int64_t expected = tensor->shape[1];
  for (int d = tensor->ndim - 1; d >= 0; d--) {
    if (tensor->shape[d] > 1 && tensor->stride[d] != (d == 1 ? 1 : expected)) {
      return false;
    }
    expected *= d == 1 ? 1 : tensor->shape[d];
  }
  return true;
}

static Tensor *with_kernel_layout(Tensor *tensor) { return has_channels_last(tensor) ? tensor : as_contiguous(tensor); }

static Tensor *with_layout_of(Tensor *tensor, const Tensor *model) {
  if (has_channels_last(model) ? has_channels_last(tensor) : tensor_is_contiguous(tensor)) {
    return tensor;
  }
  Tensor *copy = tensor_empty_like(model, model->dtype);
  run_copy(copy, tensor);
  return copy;
}

// A tensor in a kernel layout, as (outer, C, inner).
static const Array *around_channels(const Tensor *tensor) {
  int64_t channels = tensor->shape[1], count = values_in_channel(tensor);
  int64_t inner = has_channels_last(tensor) ? 1 : count / tensor->shape[0];
  return &tensor_window(tensor, INTS(count / inner, channels, inner), INTS(channels * inner, inner, 1), 0)->array;
}

static Tensor *new_vector(const Tensor *input) {
  return tensor_empty(INTS(input->shape[1]), dtype_for_arithmetic(input->dtype), input->device);
}

// ---- The reference form ----

enum { INPUT, MEAN, VARIANCE, WEIGHT, BIAS, TRAINING, EPS };

Tensor *over_channels(Tensor *vector, const Tensor *input) {
  int64_t shape[MAX_DIMS] = {vector->numel, 1, 1, 1, 1, 1, 1, 1};
  return OP(reshape, vector, ((Ints){shape, input->ndim - 1}));
}

static Tensor *mean_of_channels(Tensor *input) {
  int64_t dims[MAX_DIMS] = {0, 2, 3, 4, 5, 6, 7};
  return OP(mean, input, ((Ints){dims, input->ndim - 1}));
}

static Tensor *widened(Tensor *input) { return OP(to, input, dtype_for_arithmetic(input->dtype)); }

static Tensor *normalize_reference(Call *call) {
  const Value *args = call->args;
  Tensor *input = widened(args[INPUT].tensor);
  Tensor *mean = args[TRAINING].integer ? mean_of_channels(input) : args[MEAN].tensor;
  Tensor *centered = OP(sub, input, over_channels(mean, input));
  Tensor *variance = args[TRAINING].integer ? mean_of_channels(OP(mul, centered, centered)) : args[VARIANCE].tensor;
  Tensor *gain = OP(rsqrt, OP(add, variance, args[EPS]));
  Tensor *output = OP(mul, centered, over_channels(args[WEIGHT].tensor ? OP(mul, gain, args[WEIGHT]) : gain, input));
  if (args[BIAS].tensor) {
    output = OP(add, output, over_channels(args[BIAS].tensor, input));
  }
  return OP(to, output, args[INPUT].tensor->dtype);
}

// ---- The fused form ----

static bool normalize_is_fused(const Call *call) {
  return backend_for(call->device)->batch_norm && call->args[INPUT].tensor->numel > 0;
}

static const Array *vector_for(Tensor *vector, const Tensor *input) {
  return array_or_null(as_contiguous(as_dtype(vector, dtype_for_arithmetic(input->dtype))));
}

static Normalization normalization_of(Tensor *input, Tensor *mean, Tensor *variance, Tensor *weight, double eps) {
  return (Normalization){.input = around_channels(input),
                         .mean = vector_for(mean, input),
                         .variance = vector_for(variance, input),
                         .weight = vector_for(weight, input),
                         .eps = eps};
}

// As one formula, which relu, a residual sum and max pooling can then join (dispatch/fusion_patterns.h).
static Tensor *deferred_normalization(Tensor *input, Tensor *mean, const Normalization *normalization) {
  const FusionKernels *kernels = fusion_patterns_for(input, input->numel);
  if (!kernels) {
    return NULL;
  }
  Tensor *scale = new_vector(input), *offset = new_vector(input);
  kernels->scale_and_offset(&scale->array, &offset->array, normalization);
  Tensors terms = TENSORS(input, over_channels(mean, input), over_channels(scale, input), over_channels(offset, input));
  return map_result(FORMULA_normalize, mean->dtype, terms, shape_of(input), input->dtype, input->device, input);
}

static Tensor *normalize_forward(Call *call) {
  const Value *args = call->args;
  Tensor *input = with_kernel_layout(args[INPUT].tensor);
  Tensor *mean = as_contiguous(as_dtype(args[MEAN].tensor, dtype_for_arithmetic(input->dtype)));
  Normalization normalization =
      normalization_of(input, mean, args[VARIANCE].tensor, args[WEIGHT].tensor, args[EPS].number);
  normalization.bias = vector_for(args[BIAS].tensor, input);
  Tensor *output = deferred_normalization(input, mean, &normalization);
  if (!output) {
    output = tensor_empty_like(input, input->dtype);
    backend_for(call->device)->batch_norm->normalize(around_channels(output), &normalization);
  }
  return output;
}

ChannelGradient channel_gradient(Tensor *grad, Tensor *input, Moments moments, Tensor *weight, double eps) {
  input = with_kernel_layout(input);
  Normalization normalization = normalization_of(input, moments.mean, moments.variance, weight, eps);
  normalization.grad_generator = fused_grad_of_batch_norm(grad, input);
  return (ChannelGradient){input, around_channels(with_layout_of(grad, input)), normalization};
}

void channel_gradient_sums(const ChannelGradient *gradient, Tensor *weight_grad, Tensor *bias_grad) {
  backend_for(gradient->input->device)
      ->batch_norm->parameter_gradients(&weight_grad->array, &bias_grad->array, gradient->grad,
                                        &gradient->normalization);
}

Tensor *channel_gradient_of_input(const ChannelGradient *gradient, Tensor *weight_grad, Tensor *bias_grad,
                                  int64_t count) {
  Tensor *input_grad = tensor_empty_like(gradient->input, gradient->input->dtype);
  backend_for(input_grad->device)
      ->batch_norm->input_gradient(around_channels(input_grad), gradient->grad, &weight_grad->array, &bias_grad->array,
                                   1.0 / (double)count, &gradient->normalization);
  return input_grad;
}

static void normalize_backward(const Backward *back) {
  Tensor *input = saved_arg(back, INPUT);
  Moments moments = {saved_arg(back, MEAN), saved_arg(back, VARIANCE)};
  ChannelGradient gradient =
      channel_gradient(back->grad, input, moments, saved_arg(back, WEIGHT), back->args[EPS].number);
  Tensor *weight_grad = new_vector(input), *bias_grad = new_vector(input);
  channel_gradient_sums(&gradient, weight_grad, bias_grad);
  GIVE(back, WEIGHT, weight_grad);
  GIVE(back, BIAS, bias_grad);
  if (needs(back, INPUT) && !back->args[TRAINING].integer) {
    // Fixed statistics pass nothing from one value's gradient to another's, not even a NaN.
    weight_grad = bias_grad = new_zeros(shape_of(bias_grad), bias_grad->dtype, input->device);
  }
  GIVE(back, INPUT, channel_gradient_of_input(&gradient, weight_grad, bias_grad, values_in_channel(input)));
}

// With `training`, the mean and the variance must be the input's own, and the gradient flows through them.
OPERATOR(_batch_norm, INTERNAL,
         "Tensor input, Tensor mean, Tensor variance, Tensor? weight, Tensor? bias, Bool training, Number eps",
         "Normalises each channel with given statistics.", .flags = OP_TAKES_DEFERRED_GRAD,
         .composite = normalize_reference, .forward = normalize_forward, .backward = normalize_backward,
         .is_fused = normalize_is_fused);

// ---- What users call ----

enum { MOMENTUM = TRAINING + 1, USERS_EPS };

Moments channel_moments(Tensor *input) {
  const BatchNormKernels *kernels = backend_for(input->device)->batch_norm;
  if (!kernels) {
    Tensor *values = widened(OP(detach, input)), *mean = mean_of_channels(values);
    Tensor *centered = OP(sub, values, over_channels(mean, input));
    // Centring twice takes out the rounding error of a large mean.
    centered = OP(sub, centered, over_channels(mean_of_channels(centered), input));
    return (Moments){mean, mean_of_channels(OP(mul, centered, centered))};
  }
  Moments moments = {new_vector(input), new_vector(input)};
  kernels->moments(&moments.mean->array, &moments.variance->array, around_channels(with_kernel_layout(input)));
  return moments;
}

// The graph keeps a copy, so that it stays valid when the running statistics move on.
static Tensor *snapshot(Tensor *statistic, const Tensor *input) {
  Tensor *copy = new_vector(input);
  run_copy(copy, statistic);
  return copy;
}

void batch_norm_update_running(const Value *args, Moments moments, int64_t count) {
  Tensor *mean = args[MEAN].tensor, *variance = args[VARIANCE].tensor;
  Tensor *unbiased = OP(mul, moments.variance, (double)count / (double)(count - 1));
  Tensor *momentum = tensor_number(args[MOMENTUM].number);
  tensor_begin_change(mean);
  tensor_begin_change(variance);
  run_map(FORMULA_lerp, unbiased->dtype, mean, TENSORS(mean, moments.mean, momentum));
  run_map(FORMULA_lerp, unbiased->dtype, variance, TENSORS(variance, unbiased, momentum));
}

static void check_vectors(const Value *args) {
  static const char *const names[] = {
      [MEAN] = "running_mean", [VARIANCE] = "running_var", [WEIGHT] = "weight", [BIAS] = "bias"};
  const Tensor *input = args[INPUT].tensor;
  for (int arg = MEAN; arg <= BIAS; arg++) {
    const Tensor *vector = args[arg].tensor;
    if (!vector) {
      continue;
    }
    REQUIRE(ints_equal(shape_of(vector), INTS(input->shape[1])),
            "input %s has %" PRId64 " channels, but %s has shape %s", ints_text(shape_of(input)), input->shape[1],
            names[arg], ints_text(shape_of(vector)));
    if (vector->dtype != dtype_for_arithmetic(input->dtype)) {
      require_dtype(vector, input->dtype, names[arg]);
    }
    REQUIRE(arg > VARIANCE || !vector->requires_grad || !modes.grad_enabled,
            "%s requires a gradient, but running statistics have none; detach it", names[arg]);
  }
  REQUIRE(is_given(args[MEAN]) == is_given(args[VARIANCE]), "give both running_mean and running_var, or neither");
  REQUIRE(is_given(args[MEAN]) || args[TRAINING].integer,
          "needs running_mean and running_var, or training = true to use the batch's own statistics");
}

void batch_norm_check(const Value *args) {
  const Tensor *input = args[INPUT].tensor;
  require_real(input, "input");
  REQUIRE(input->ndim >= 2, "input must have shape (N, C, ...), not %s", ints_text(shape_of(input)));
  REQUIRE(args[USERS_EPS].number >= 0, "eps must not be negative, but is %g", args[USERS_EPS].number);
  check_vectors(args);
}

static Tensor *batch_norm_composite(Call *call) {
  const Value *args = call->args;
  Tensor *input = args[INPUT].tensor;
  require_real(input, "input");
  if (input->ndim == 1 && input->numel == 0) {
    return OP(clone, input);
  }
  batch_norm_check(args);
  bool measures = args[TRAINING].integer && input->numel > 0;
  Moments moments;
  if (measures) {
    moments = channel_moments(input);
  } else if (input->numel > 0) {
    moments = (Moments){snapshot(args[MEAN].tensor, input), snapshot(args[VARIANCE].tensor, input)};
  } else {
    // Any finite statistics give an empty batch's parameters their gradients of 0.
    moments.mean = moments.variance = new_vector(input);
    run_fill(moments.mean, 1);
  }
  Tensor *output = OP_DEFERRING(_batch_norm, input, moments.mean, moments.variance, args[WEIGHT], args[BIAS], measures,
                                args[USERS_EPS]);
  if (measures && is_given(args[MEAN]) && values_in_channel(input) > 1) {
    batch_norm_update_running(args, moments, values_in_channel(input));
  }
  return output;
}

static bool split_batch_norm(Call *call) {
  const Value *args = call->args;
  Split split = ARG(INPUT)->split;
  if (!args[TRAINING].integer) {
    return split_rows(call, 1U << 1);
  }
  for (int arg = MEAN; arg <= BIAS; arg++) {
    split.partition = is_split(ARG(arg)) ? NULL : split.partition;
  }
  if (!split.partition || split.dim == 1 || ARG(INPUT)->ndim < 2 || ARG(INPUT)->shape[1] == 0) {
    return false;
  }
  before_split_collective();
  Tensor *output = OP_DEFERRING(_sync_batch_norm, args[INPUT], args[MEAN], args[VARIANCE], args[WEIGHT], args[BIAS],
                                YES, args[MOMENTUM], args[USERS_EPS]);
  after_split_collective(split.partition);
  return give_result(call, mark_split(output, split));
}

OPERATOR(batch_norm, DDP_AS_FUNCTIONAL, BATCH_NORM_SIGNATURE,
         "Normalises each channel of (N, C, ...): in training by the batch's statistics, which move the running ones.",
         .composite = batch_norm_composite, .split = split_batch_norm);
