// Layer, RMS and group normalisation: three ways to cut an input into the rows of kernels/row_norm.h.
#include "backend/norms.h"

#include <float.h>
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

enum { INPUT, SIZES, WEIGHT, BIAS, EPS, CENTERS };

// ---- The reference form ----

static Tensor *mean_of_rows(Tensor *rows) { return OP(mean, rows, INTS(2, 3), YES); }

static Tensor *row_norm_reference(Call *call) {
  const Value *args = call->args;
  Tensor *input = args[INPUT].tensor;
  Tensor *rows = OP(reshape, OP(to, input, dtype_for_arithmetic(input->dtype)), args[SIZES]);
  if (args[CENTERS].integer) {
    // Centring twice takes out the rounding error of a large mean.
    rows = OP(sub, rows, mean_of_rows(OP(detach, rows)));
    rows = OP(sub, rows, mean_of_rows(rows));
  }
  rows = OP(mul, rows, OP(rsqrt, OP(add, mean_of_rows(OP(mul, rows, rows)), args[EPS])));
  Ints by_channel = INTS(rows->shape[1], rows->shape[2], 1);
  rows = args[WEIGHT].tensor ? OP(mul, rows, OP(reshape, args[WEIGHT], by_channel)) : rows;
  rows = args[BIAS].tensor ? OP(add, rows, OP(reshape, args[BIAS], by_channel)) : rows;
  return OP(to, OP(reshape, rows, shape_of(input)), input->dtype);
}

// ---- The fused form ----

static bool row_norm_is_fused(const Call *call) {
  return backend_for(call->device)->norms && call->args[INPUT].tensor->numel > 0;
}

// Group norm leaves images as convolution does, where the back end can.
static bool keeps_channels_last(const Tensor *input, const Value *args) {
  const int64_t *sizes = args[SIZES].integers;
  return backend_for(input->device)->norms->takes_channels_last && sizes[3] > 1 && tensor_is_channels_last(input) &&
         !tensor_is_contiguous(input);
}

static Tensor *new_like(const Tensor *input, const Value *args) {
  return (keeps_channels_last(input, args) ? tensor_empty_channels_last : tensor_empty)(shape_of(input), input->dtype,
                                                                                        input->device);
}

// `tensor` has the shape of the input.
static const Array *as_rows(Tensor *tensor, const Tensor *input, const Value *args) {
  if (!tensor) {
    return NULL;
  }
  const int64_t *sizes = args[SIZES].integers, channels = sizes[1] * sizes[2];
  if (keeps_channels_last(input, args)) {
    Ints strides = INTS(channels * sizes[3], sizes[2], 1, channels);
    return &tensor_window(as_channels_last(tensor), ints_of(args[SIZES]), strides, 0)->array;
  }
  Ints strides = INTS(channels * sizes[3], sizes[2] * sizes[3], sizes[3], 1);
  return &tensor_window(as_contiguous(tensor), ints_of(args[SIZES]), strides, 0)->array;
}

static const Array *as_parameter(Tensor *parameter, const Tensor *statistics) {
  return array_or_null(as_contiguous(as_dtype(parameter, statistics->dtype)));
}

static RowNorm row_norm_of(const Value *args, Tensor *input, Tensor *weight, Tensor *statistics) {
  return (RowNorm){.input = as_rows(input, input, args),
                   .weight = as_parameter(weight, statistics),
                   .statistics = &statistics->array,
                   .centers = args[CENTERS].integer,
                   .eps = args[EPS].number};
}

static Tensor *row_norm_forward(Call *call) {
  const Value *args = call->args;
  const int64_t *sizes = args[SIZES].integers;
  Tensor *input = args[INPUT].tensor, *output = new_like(input, args);
  Tensor *statistics = tensor_empty(INTS(sizes[0] * sizes[1], 2), dtype_for_arithmetic(input->dtype), input->device);
  RowNorm norm = row_norm_of(args, input, args[WEIGHT].tensor, statistics);
  norm.bias = as_parameter(args[BIAS].tensor, statistics);
  backend_for(call->device)->norms->forward(as_rows(output, input, args), &norm);
  save(call, 0, statistics);
  return output;
}

static Tensor *give_new_gradient(const Backward *back, int arg, DType dtype) {
  Tensor *grad = needs(back, arg) ? tensor_empty(input_shape(back, arg), dtype, back->grad->device) : NULL;
  GIVE(back, arg, grad);
  return grad;
}

static void row_norm_backward(const Backward *back) {
  Tensor *input = saved_arg(back, INPUT), *statistics = saved(back, 0);
  RowNorm norm = row_norm_of(back->args, input, saved_arg(back, WEIGHT), statistics);
  Tensor *input_grad = needs(back, INPUT) ? new_like(input, back->args) : NULL;
  GIVE(back, INPUT, input_grad);
  RowNormGradients gradients = {as_rows(input_grad, input, back->args),
                                array_or_null(give_new_gradient(back, WEIGHT, statistics->dtype)),
                                array_or_null(give_new_gradient(back, BIAS, statistics->dtype))};
  backend_for(input->device)->norms->backward(&gradients, as_rows(back->grad, input, back->args), &norm);
}

OPERATOR(_row_norm, INTERNAL, "Tensor input, Ints sizes, Tensor? weight, Tensor? bias, Number eps, Bool centers",
         "Normalises each group of each sample, with the input seen as (samples, groups, channels, places).",
         .composite = row_norm_reference, .forward = row_norm_forward, .backward = row_norm_backward,
         .is_fused = row_norm_is_fused);

// ---- What users call ----

static void check_parameter(const Tensor *parameter, const Tensor *input, Ints shape, const char *argument) {
  if (!parameter) {
    return;
  }
  require_shape(parameter, shape, argument);
  if (parameter->dtype != dtype_for_arithmetic(input->dtype)) {
    require_dtype(parameter, input->dtype, argument);
  }
}

static Tensor *normalize_checked(Tensor *input, Ints sizes, Ints parameter_shape, Tensor *weight, Tensor *bias,
                                 double eps, bool centers) {
  require_real(input, "input");
  check_parameter(weight, input, parameter_shape, "weight");
  check_parameter(bias, input, parameter_shape, "bias");
  REQUIRE(eps >= 0, "eps must not be negative, but is %g", eps);
  return OP(_row_norm, input, sizes, weight, bias, eps, centers);
}

static Tensor *normalize_last_dims(const Call *call, Tensor *bias, double eps, bool centers) {
  Tensor *input = call->args[INPUT].tensor;
  Ints last = ints_of(call->args[1]);
  int leading = input->ndim - last.count;
  REQUIRE(last.count > 0, "normalized_shape must hold at least one size");
  REQUIRE(leading >= 0 && ints_equal((Ints){input->shape + leading, last.count}, last),
          "the input's shape %s must end in normalized_shape %s", ints_text(shape_of(input)), ints_text(last));
  Ints sizes = INTS(shape_numel((Ints){input->shape, leading}), 1, shape_numel(last), 1);
  return normalize_checked(input, sizes, last, call->args[WEIGHT].tensor, bias, eps, centers);
}

static Tensor *layer_norm_composite(Call *call) {
  return normalize_last_dims(call, call->args[BIAS].tensor, call->args[EPS].number, true);
}

static bool split_last_dims(Call *call) { return split_rows(call, last_dims(ARG(INPUT), call->args[1].count)); }

OPERATOR(layer_norm, DDP_AS_FUNCTIONAL,
         "Tensor input, Ints normalized_shape, Tensor? weight, Tensor? bias, Number eps = 1e-5",
         "Gives the last dimensions a mean of 0 and a variance of 1, then scales and shifts them.",
         .composite = layer_norm_composite, .split = split_last_dims);

static Tensor *rms_norm_composite(Call *call) {
  Value eps = call->args[3];
  double precision = call->args[INPUT].tensor->dtype == DTYPE_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
  return normalize_last_dims(call, NULL, is_given(eps) ? eps.number : precision, false);
}

OPERATOR(rms_norm, DDP_AS_FUNCTIONAL, "Tensor input, Ints normalized_shape, Tensor? weight, Number? eps",
         "Divides the last dimensions by their root mean square. eps defaults to the precision of the arithmetic.",
         .composite = rms_norm_composite, .split = split_last_dims);

static Tensor *group_norm_composite(Call *call) {
  const Value *args = call->args;
  Tensor *input = args[INPUT].tensor;
  int64_t groups = args[1].integer;
  REQUIRE(input->ndim >= 2, "input must have shape (N, C, ...), not %s", ints_text(shape_of(input)));
  int64_t channels = input->shape[1], places = shape_numel((Ints){input->shape + 2, input->ndim - 2});
  REQUIRE(groups > 0 && channels % groups == 0,
          "num_groups must divide the %" PRId64 " channels of input %s, but is %" PRId64, channels,
          ints_text(shape_of(input)), groups);
  return normalize_checked(input, INTS(input->shape[0], channels ? groups : 1, channels / groups, places),
                           INTS(channels), args[WEIGHT].tensor, args[BIAS].tensor, args[EPS].number, true);
}

static bool split_samples(Call *call) { return split_rows(call, ~1U); }

OPERATOR(group_norm, DDP_AS_FUNCTIONAL, "Tensor input, Int num_groups, Tensor? weight, Tensor? bias, Number eps = 1e-5",
         "Normalises each group of channels in each sample of (N, C, ...), then scales and shifts each channel.",
         .composite = group_norm_composite, .split = split_samples);

static Tensor *normalize_composite(Call *call) {
  require_real(ARG(0), "input");
  Tensor *wide = OP(to, ARG(0), dtype_for_arithmetic(ARG(0)->dtype));
  Tensor *norms = OP(norm, wide, call->args[1], call->args[2], YES);
  return OP(to, OP(div, wide, OP(clamp, norms, call->args[3])), ARG(0)->dtype);
}

OPERATOR(normalize, DDP_AS_FUNCTIONAL, "Tensor input, Number p = 2, Dims dim = 2, Number eps = 1e-12",
         "Divides by the p-norm along a dimension, or by eps if that is larger.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = normalize_composite, .split = split_decomposes);
