// Convolution.
//
// Three primitives relate an input, a weight and an output: each computes one from the other two. All are linear in
// both arguments, so the gradient of each is the other two, to any order. A transposed convolution is the one that
// computes the input. Signals are images of one row, and volumes are images whose channels hold the taps along the
// depth.
#include "backend/convolution.h"

#include <inttypes.h>
#include <string.h>

#include "dispatch/autocast.h"
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/nn/windows.h"

// ---- The primitives ----

enum { FIRST, SECOND, STRIDES, PADDINGS, DILATIONS, GROUP_COUNT, SIZE, BIAS_TERM = SIZE, WITH_BIAS, IS_WIDE };

#define SETTINGS "Ints stride, Ints padding, Ints dilation, Int groups"
#define SAME_SETTINGS(back) \
  (back)->args[STRIDES], (back)->args[PADDINGS], (back)->args[DILATIONS], (back)->args[GROUP_COUNT]

static Window window_for(const Call *call, const Tensor *weight) {
  return window_of(image_size(shape_of(weight)), ints_of(call->args[STRIDES]), ints_of(call->args[PADDINGS]),
                   ints_of(call->args[DILATIONS]));
}

static bool prefers_channels_last(Device device) {
  return backend_for(device)->convolution->prefers_channels_last_weights;
}

static Convolution convolution_of(const Call *call, Tensor *input, Tensor *weight, Tensor *output, Tensor *bias) {
  bool keeps_layout = prefers_channels_last(call->device) && tensor_is_channels_last(weight);
  return (Convolution){.window = window_for(call, weight),
                       .groups = call->args[GROUP_COUNT].integer,
                       .input = &as_channels_last(input)->array,
                       .weight = &(keeps_layout ? weight : as_contiguous(weight))->array,
                       .output = &as_channels_last(output)->array,
                       .bias = array_or_null(as_contiguous(bias))};
}

static void save_factors(Call *call) {
  save(call, FIRST, wants_grad(call, SECOND) ? call->args[FIRST].tensor : NULL);
  save(call, SECOND, wants_grad(call, FIRST) ? call->args[SECOND].tensor : NULL);
}

static Tensor *over_channels(Tensor *vector) { return OP(reshape, vector, INTS(vector->numel, 1, 1)); }

static Tensor *convolution_forward(Call *call) {
  Tensor *input = call->args[FIRST].tensor, *weight = call->args[SECOND].tensor;
  Window window = window_for(call, weight);
  Tensor *output = new_images(
      input, weight->shape[0],
      INTS(window_count(&window.rows, input->shape[2], false), window_count(&window.columns, input->shape[3], false)));
  if (output->numel > 0) {
    Convolution convolution = convolution_of(call, input, weight, output, call->args[BIAS_TERM].tensor);
    backend_for(call->device)->convolution->forward(&convolution);
  }
  save_factors(call);
  return output;
}

// Kernels that must reorder the weight's gradient can widen it in the same pass.
static bool widens_weight_gradient(const Backward *back) {
  return autocast_widens(back, SECOND) || (prefers_channels_last(back->grad->device) && !modes.grad_enabled &&
                                           item_form(back, SECOND, 0)->dtype == DTYPE_FLOAT32);
}

static void convolution_backward(const Backward *back) {
  // Converted once here, if it has no history to keep, rather than by each primitive.
  Tensor *grad = modes.grad_enabled ? back->grad : as_channels_last(back->grad);
  if (needs(back, SECOND)) {
    Value results[DDP_MAX_RESULTS];
    OP_RESULTS(results, _convolution_backward_weight, saved(back, FIRST), grad, SAME_SETTINGS(back),
               image_size(input_shape(back, SECOND)), needs(back, BIAS_TERM), widens_weight_gradient(back));
    GIVE(back, SECOND, results[0].tensor);
    GIVE(back, BIAS_TERM, results[1].tensor);
  } else {
    GIVE(back, BIAS_TERM, OP(sum, grad, INTS(0, 2, 3)));
  }
  GIVE(back, FIRST,
       OP(_convolution_backward_input, grad, saved(back, SECOND), SAME_SETTINGS(back),
          image_size(input_shape(back, FIRST))));
}

OPERATOR(_convolution, INTERNAL, "Tensor input, Tensor weight, " SETTINGS ", Tensor? bias", "Convolves images.",
         .forward = convolution_forward, .backward = convolution_backward);

static Tensor *input_gradient_forward(Call *call) {
  Tensor *output = call->args[FIRST].tensor, *weight = call->args[SECOND].tensor;
  Tensor *input = new_images(output, weight->shape[1] * call->args[GROUP_COUNT].integer, ints_of(call->args[SIZE]));
  if (input->numel > 0) {
    Convolution convolution = convolution_of(call, input, weight, output, NULL);
    backend_for(call->device)->convolution->input_gradient(&convolution);
  }
  save_factors(call);
  return input;
}

static void input_gradient_backward(const Backward *back) {
  GIVE(back, FIRST, OP(_convolution, back->grad, saved(back, SECOND), SAME_SETTINGS(back)));
  GIVE(back, SECOND,
       OP(_convolution_backward_weight, back->grad, saved(back, FIRST), SAME_SETTINGS(back),
          image_size(input_shape(back, SECOND))));
}

OPERATOR(_convolution_backward_input, INTERNAL, "Tensor output, Tensor weight, " SETTINGS ", Ints size",
         "The gradient of a convolution's input.", .forward = input_gradient_forward,
         .backward = input_gradient_backward);

static Tensor *weight_gradient_forward(Call *call) {
  Tensor *input = call->args[FIRST].tensor, *output = call->args[SECOND].tensor;
  Ints size = ints_of(call->args[SIZE]);
  int64_t filters = output->shape[1], channels = input->shape[1] / call->args[GROUP_COUNT].integer;
  Tensor *(*make)(Ints, DType, Device) = output->numel > 0 ? tensor_empty : new_zeros;
  DType dtype = call->args[IS_WIDE].integer ? DTYPE_FLOAT32 : input->dtype;
  Tensor *weight = make(INTS(filters, channels, size.at[0], size.at[1]), dtype, call->device);
  Tensor *bias = call->args[WITH_BIAS].integer ? make(INTS(filters), dtype, call->device) : NULL;
  if (output->numel > 0) {
    Convolution convolution = convolution_of(call, input, weight, output, bias);
    backend_for(call->device)->convolution->weight_gradient(&convolution);
  }
  if (bias) {
    add_result(call, VALUE(bias));
  }
  save_factors(call);
  return weight;
}

static void weight_gradient_backward(const Backward *back) {
  Tensor *of_weight = back->grads[0], *of_bias = back->args[WITH_BIAS].integer ? back->grads[1] : NULL;
  if (of_weight) {
    GIVE(back, FIRST,
         OP(_convolution_backward_input, saved(back, SECOND), of_weight, SAME_SETTINGS(back),
            image_size(input_shape(back, FIRST))));
    GIVE(back, SECOND, OP(_convolution, saved(back, FIRST), of_weight, SAME_SETTINGS(back), of_bias));
  } else if (of_bias) {
    GIVE(back, SECOND, OP(expand, over_channels(of_bias), input_shape(back, SECOND)));
  }
}

OPERATOR(_convolution_backward_weight, INTERNAL,
         "Tensor input, Tensor output, " SETTINGS ", Ints size, Bool with_bias = false, Bool is_wide = false",
         "The gradients of a convolution's weight and bias.", .forward = weight_gradient_forward,
         .backward = weight_gradient_backward);

// ---- Volumes ----

// (O, C, KD, KH, KW) as (O, KD * C, KH, KW).
static Tensor *depth_taps_of_filters(Tensor *weight) { return OP(flatten, OP(transpose, weight, 1, 2), 1, 2); }

// Returns images (N * count, groups * KD * C / groups, H, W). `extra` zeros follow the padding.
static Tensor *depth_taps_as_channels(Tensor *volumes, int64_t groups, const WindowAxis *axis, int64_t extra,
                                      int64_t count) {
  const int64_t *shape = volumes->shape;
  Tensor *grouped = OP(reshape, OP(permute, volumes, INTS(0, 2, 3, 4, 1)),
                       INTS(shape[0], shape[2], shape[3], shape[4], groups, shape[1] / groups));
  if (axis->padding + extra > 0) {
    grouped = OP(pad, grouped, INTS(0, 0, 0, 0, 0, 0, 0, 0, axis->padding, axis->padding + extra));
  }
  Tensor *taps = OP(_patches, grouped, 1, INTS(axis->size), INTS(axis->stride), INTS(axis->dilation), INTS(count), 5);
  Ints images = INTS(shape[0] * count, shape[3], shape[4], shape[1] * axis->size);
  return OP(permute, OP(reshape, taps, images), INTS(0, 3, 1, 2));
}

// The transpose of that, for `volumes` that gave the images. The result has this depth.
static Tensor *depth_taps_added(Tensor *images, const Tensor *volumes, int64_t groups, const WindowAxis *axis,
                                int64_t depth) {
  const int64_t *shape = images->shape;
  int64_t channels = shape[1] / axis->size;
  Tensor *taps =
      OP(reshape, OP(permute, images, INTS(0, 2, 3, 1)),
         INTS(volumes->shape[0], volumes->shape[2], shape[2], shape[3], groups, axis->size, channels / groups));
  Tensor *sums = OP(_patches, taps, 1, INTS(axis->size), INTS(axis->stride), INTS(axis->dilation),
                    INTS(depth + 2 * axis->padding), 5, YES);
  return OP(permute, OP(flatten, OP(narrow, sums, 1, axis->padding, depth), 4, 5), INTS(0, 4, 1, 2, 3));
}

// ---- What users call ----

enum { INPUT, WEIGHT, BIAS, STRIDE, PADDING, DILATION, GROUPS, OUTPUT_PADDING = DILATION, TRANSPOSED_DILATION = 7 };

static void check_parameters(const Call *call, int axes, bool is_transposed) {
  const Tensor *input = call->args[INPUT].tensor, *weight = call->args[WEIGHT].tensor, *bias = call->args[BIAS].tensor;
  int64_t groups = call->args[GROUPS].integer, channels = input->shape[input->ndim - axes - 1];
  require_ndim(weight, axes + 2, "weight");
  if (!autocast_spares_filters(input, weight)) {
    require_dtype(weight, input->dtype, "weight");
  }
  REQUIRE(weight->numel > 0, "weight must not be empty, but has shape %s", ints_text(shape_of(weight)));
  REQUIRE(groups > 0 && weight->shape[0] % groups == 0,
          "groups is %" PRId64 ", but must be positive and divide the first size of weight %s", groups,
          ints_text(shape_of(weight)));
  int64_t narrow_side = weight->shape[1] * groups, expected = is_transposed ? weight->shape[0] : narrow_side;
  REQUIRE(channels == expected,
          "input %s has %" PRId64 " channels, but weight %s with groups = %" PRId64 " takes %" PRId64,
          ints_text(shape_of(input)), channels, ints_text(shape_of(weight)), groups, expected);
  if (bias) {
    require_dtype(bias, input->dtype, "bias");
    require_shape(bias, INTS(is_transposed ? narrow_side : weight->shape[0]), "bias");
  }
}

static Tensor *pad_ends(Tensor *images, const int64_t extra[2]) {
  return extra[0] > 0 || extra[1] > 0 ? OP(pad, images, INTS(0, extra[1], 0, extra[0])) : images;
}

static Ints numeric_padding(Value padding, int axes) {
  int64_t number = padding.kind == DDP_INTEGER ? padding.integer : 0;
  if (padding.kind == DDP_NUMBER) {
    REQUIRE(padding.number > INT32_MIN && padding.number < INT32_MAX && padding.number == (int32_t)padding.number,
            "padding must be a whole number of pixels, not %g", padding.number);
    number = (int64_t)padding.number;
  } else {
    REQUIRE(padding.kind == DDP_NIL || padding.kind == DDP_INTEGER || padding.kind == DDP_INTEGERS,
            "padding must be an integer, a list of integers, \"same\" or \"valid\"");
  }
  return window_setting(padding.kind == DDP_INTEGERS ? padding : value_from_ints(INTS(number)), axes, 0, "padding");
}

// The zeros before each axis, and whether one more than that follows it.
typedef struct Padding {
  int64_t before[3], odd[3];
} Padding;

static Padding read_padding(Value given, int axes, const Tensor *weight, Ints stride, Ints dilation) {
  Padding padding = {{0}, {0}};
  if (given.kind != DDP_TEXT) {
    memcpy(padding.before, numeric_padding(given, axes).at, stride.count * sizeof(int64_t));
  } else if (strcmp(given.text, "same") == 0) {
    for (int axis = 0; axis < stride.count; axis++) {
      REQUIRE(stride.at[axis] == 1, "padding \"same\" needs a stride of 1, not %" PRId64, stride.at[axis]);
      int64_t total = (weight->shape[2 + axis] - 1) * dilation.at[axis];
      padding.before[axis] = total / 2;
      padding.odd[axis] = total % 2;
    }
  } else {
    REQUIRE(strcmp(given.text, "valid") == 0, "padding must be \"same\", \"valid\" or integers, not \"%s\"",
            given.text);
  }
  return padding;
}

static Tensor *convolution_composite(Call *call) {
  const Value *args = call->args;
  int axes = axes_of(call);
  Tensor *images = as_images(args[INPUT].tensor, axes);
  check_parameters(call, axes, false);
  Tensor *weight = axes == 1 ? OP(unsqueeze, args[WEIGHT], 2) : args[WEIGHT].tensor;
  Ints stride = window_setting(args[STRIDE], axes, 1, "stride");
  Ints dilation = window_setting(args[DILATION], axes, 1, "dilation");
  Padding padding = read_padding(args[PADDING], axes, weight, stride, dilation);
  int rows = axes == 3;
  int64_t samples = images->shape[0], depth = 0;
  if (axes == 3) {
    WindowAxis axis = {weight->shape[2], stride.at[0], padding.before[0], dilation.at[0]};
    depth = window_count(&axis, images->shape[2] + padding.odd[0], false);
    images = depth_taps_as_channels(images, args[GROUPS].integer, &axis, padding.odd[0], depth);
    weight = depth_taps_of_filters(weight);
  }
  Tensor *output = OP(_convolution, pad_ends(images, padding.odd + rows), weight, of_plane(stride),
                      ((Ints){padding.before + rows, 2}), of_plane(dilation), args[GROUPS], args[BIAS]);
  if (axes == 3) {
    const int64_t *shape = output->shape;
    output =
        OP(_contiguous, OP(transpose, OP(reshape, output, INTS(samples, depth, shape[1], shape[2], shape[3])), 1, 2));
  }
  return from_images(output, args[INPUT].tensor, axes);
}

#define CONVOLUTION_SIGNATURE \
  "Tensor input, Tensor weight, Tensor? bias, Ints stride = 1, Any? padding, Ints dilation = 1, Int groups = 1"

OPERATOR(conv1d, DDP_AS_FUNCTIONAL, CONVOLUTION_SIGNATURE,
         "Slides filters (O, C / groups, K) over signals (N, C, L). Padding is a number, \"same\" or \"valid\".",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_AUTOCAST_FILTERS, .composite = convolution_composite, .data = AXES(1),
         .split = split_signals);

OPERATOR(conv2d, DDP_AS_FUNCTIONAL, CONVOLUTION_SIGNATURE,
         "Slides filters (O, C / groups, KH, KW) over images (N, C, H, W). Padding is numbers, \"same\" or \"valid\".",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_AUTOCAST_FILTERS, .composite = convolution_composite, .data = AXES(2),
         .split = split_images);

OPERATOR(conv3d, DDP_AS_FUNCTIONAL, CONVOLUTION_SIGNATURE,
         "Slides filters (O, C / groups, KD, KH, KW) over volumes (N, C, D, H, W), as conv2d does.",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_AUTOCAST_FILTERS, .composite = convolution_composite, .data = AXES(3),
         .split = split_volumes);

static Tensor *transposed_composite(Call *call) {
  const Value *args = call->args;
  int axes = axes_of(call), rows = axes == 3;
  Tensor *input = as_images(args[INPUT].tensor, axes);
  check_parameters(call, axes, true);
  Tensor *weight = axes == 1 ? OP(unsqueeze, args[WEIGHT], 2) : args[WEIGHT].tensor;
  Ints stride = window_setting(args[STRIDE], axes, 1, "stride");
  Ints padding = window_setting(args[PADDING], axes, 0, "padding");
  Ints dilation = window_setting(args[TRANSPOSED_DILATION], axes, 1, "dilation");
  Ints added = window_setting(args[OUTPUT_PADDING], axes, 0, "output_padding");
  WindowAxis window[3];
  int64_t size[3] = {0}, extra[3] = {0};
  for (int i = 0; i < stride.count; i++) {
    WindowAxis *axis = &window[i];
    *axis = (WindowAxis){weight->shape[2 + i], stride.at[i], padding.at[i], dilation.at[i]};
    REQUIRE(added.at[i] < axis->stride || added.at[i] < axis->dilation,
            "output_padding %s must be less than stride %s or dilation %s", setting_text(added, axes),
            setting_text(stride, axes), setting_text(dilation, axes));
    size[i] = (input->shape[2 + i] - 1) * axis->stride - 2 * axis->padding + window_extent(axis) + added.at[i];
    REQUIRE(size[i] > 0, "padding %s leaves nothing of the output for input %s", setting_text(padding, axes),
            ints_text(shape_of(args[INPUT].tensor)));
    // An output padding of a stride or more makes room for windows that the input has no values for.
    extra[i] = added.at[i] / axis->stride;
  }
  Tensor *output = OP(_convolution_backward_input, pad_ends(axes == 3 ? slices_of(input) : input, extra + rows),
                      axes == 3 ? depth_taps_of_filters(weight) : weight, of_plane(stride), of_plane(padding),
                      of_plane(dilation), args[GROUPS], ((Ints){size + rows, 2}));
  if (axes == 3) {
    output = OP(_contiguous, depth_taps_added(output, input, args[GROUPS].integer, &window[0], size[0]));
  }
  if (args[BIAS].tensor) {
    Tensor *bias = over_channels(args[BIAS].tensor);
    output = OP(add, output, axes == 3 ? OP(unsqueeze, bias, 3) : bias);
  }
  return from_images(output, args[INPUT].tensor, axes);
}

#define TRANSPOSED_SIGNATURE \
  "Tensor input, Tensor weight, Tensor? bias, Ints stride = 1, Ints padding = 0, Ints output_padding = 0, " \
  "Int groups = 1, Ints dilation = 1"

OPERATOR(conv_transpose1d, DDP_AS_FUNCTIONAL, TRANSPOSED_SIGNATURE,
         "The transpose of conv1d, which lengthens signals. The weight is (C, O / groups, K).",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_AUTOCAST_FILTERS, .composite = transposed_composite, .data = AXES(1),
         .split = split_signals);

OPERATOR(conv_transpose2d, DDP_AS_FUNCTIONAL, TRANSPOSED_SIGNATURE,
         "The transpose of conv2d, which enlarges images. The weight is (C, O / groups, KH, KW).",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_AUTOCAST_FILTERS, .composite = transposed_composite, .data = AXES(2),
         .split = split_images);

OPERATOR(conv_transpose3d, DDP_AS_FUNCTIONAL, TRANSPOSED_SIGNATURE,
         "The transpose of conv3d, which enlarges volumes. The weight is (C, O / groups, KD, KH, KW).",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_AUTOCAST_FILTERS, .composite = transposed_composite, .data = AXES(3),
         .split = split_volumes);
