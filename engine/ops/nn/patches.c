// The patches that a sliding window sees, and their transpose, which adds patches up where they overlap.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"
#include "ops/nn/windows.h"

// ---- The primitive ----

enum { INPUT, DIM, KERNEL, STRIDES, DILATIONS, SIZE, TAP_DIM, ADDS };

static bool is_tap_dim(const Value *args, int dim) {
  return dim >= args[TAP_DIM].integer && dim < args[TAP_DIM].integer + args[KERNEL].count;
}

// The image's elements where the patches have them.
static Tensor *overlapping_window(const Tensor *image, Ints patches, const Value *args) {
  int64_t strides[MAX_DIMS], first = args[DIM].integer;
  for (int d = 0, source = 0; d < patches.count; d++) {
    if (is_tap_dim(args, d)) {
      int64_t axis = d - args[TAP_DIM].integer;
      strides[d] = image->stride[first + axis] * args[DILATIONS].integers[axis];
    } else {
      bool slides = source >= first && source < first + args[KERNEL].count;
      strides[d] = image->stride[source] * (slides ? args[STRIDES].integers[source - first] : 1);
      source++;
    }
  }
  return tensor_window(image, patches, (Ints){strides, patches.count}, 0);
}

// One pass adds as many taps of an axis as cannot meet on one element.
static void add_patches(Tensor *window, Tensor *patches, const Value *args, int axis) {
  if (axis == args[KERNEL].count) {
    run_map(FORMULA_add, window->dtype, window, TENSORS(window, patches));
    return;
  }
  int dim = (int)args[TAP_DIM].integer + axis;
  int64_t together = (args[STRIDES].integers[axis] - 1) / args[DILATIONS].integers[axis] + 1;
  for (int64_t tap = 0; tap < patches->shape[dim]; tap += together) {
    size_t mark = pool_mark();
    add_patches(block_of(window, dim, tap, together), block_of(patches, dim, tap, together), args, axis + 1);
    pool_drain(mark);
  }
}

static Tensor *patches_forward(Call *call) {
  const Value *args = call->args;
  Tensor *input = ARG(INPUT);
  int axes = args[KERNEL].count, ndim = 0;
  int64_t image[MAX_DIMS] = {0}, patches[MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    if (!args[ADDS].integer || !is_tap_dim(args, d)) {
      int64_t axis = ndim - args[DIM].integer;
      image[ndim++] = axis >= 0 && axis < axes ? args[SIZE].integers[axis] : input->shape[d];
    }
  }
  if (args[ADDS].integer) {
    Tensor *sums = new_zeros((Ints){image, ndim}, dtype_for_arithmetic(input->dtype), call->device);
    if (input->numel) {
      add_patches(overlapping_window(sums, shape_of(input), args), input, args, 0);
    }
    return as_dtype(sums, input->dtype);
  }
  for (int d = 0, source = 0; d < ndim + axes; d++) {
    patches[d] = is_tap_dim(args, d) ? args[KERNEL].integers[d - args[TAP_DIM].integer] : image[source++];
  }
  Tensor *result = tensor_empty((Ints){patches, ndim + axes}, input->dtype, call->device);
  run_copy(result, overlapping_window(input, shape_of(result), args));
  return result;
}

static void patches_backward(const Backward *back) {
  const Value *args = back->args;
  int axes = args[KERNEL].count;
  int64_t first = args[DIM].integer + (args[ADDS].integer && args[TAP_DIM].integer <= args[DIM].integer ? axes : 0);
  GIVE(back, INPUT,
       OP(_patches, back->grad, args[DIM], args[KERNEL], args[STRIDES], args[DILATIONS],
          ((Ints){input_shape(back, INPUT).at + first, axes}), args[TAP_DIM], (bool)!args[ADDS].integer));
}

OPERATOR(_patches, INTERNAL,
         "Tensor input, Dim dim, Ints kernel, Ints stride, Ints dilation, Ints size, Dim tap_dim, Bool adds = false",
         "Slides a window to `size` places of the dimensions from dim on, and puts its taps into new ones at tap_dim. "
         "With adds, the transpose, to an image of `size`. Unchecked.",
         .forward = patches_forward, .backward = patches_backward);

// ---- What users call ----

typedef struct Sliding {
  Ints kernel, dilation, padding, stride;
  int64_t counts[2];
} Sliding;

// `settings` are the arguments from kernel_size on.
static Sliding read_sliding(const Value *settings, Ints size) {
  Sliding sliding = {.kernel = window_setting(settings[0], 2, 1, "kernel_size"),
                     .dilation = window_setting(settings[1], 2, 1, "dilation"),
                     .padding = window_setting(settings[2], 2, 0, "padding"),
                     .stride = window_setting(settings[3], 2, 1, "stride")};
  Window window = window_of(sliding.kernel, sliding.stride, sliding.padding, sliding.dilation);
  sliding.counts[0] = window_count(&window.rows, size.at[0], false);
  sliding.counts[1] = window_count(&window.columns, size.at[1], false);
  return sliding;
}

static Tensor *padded_by(Tensor *images, int64_t rows, int64_t columns) {
  return rows || columns ? OP(pad, images, INTS(columns, columns, rows, rows)) : images;
}

static Tensor *unfold_composite(Call *call) {
  modes.subject = "unfold";
  Tensor *images = as_images(ARG(INPUT), 2);
  Sliding sliding = read_sliding(call->args + 1, image_size(shape_of(images)));
  Tensor *patches = OP(_patches, padded_by(images, sliding.padding.at[0], sliding.padding.at[1]), 2, sliding.kernel,
                       sliding.stride, sliding.dilation, ((Ints){sliding.counts, 2}), 2);
  return from_images(OP(flatten, OP(flatten, patches, 4, 5), 1, 3), ARG(INPUT), 2);
}

#define SLIDING "Ints kernel_size, Ints dilation = 1, Ints padding = 0, Ints stride = 1"

// Lua offers it as F.unfold, since the operator of that name is the method of tensors.
OPERATOR(_unfold_images, INTERNAL, "Tensor input, " SLIDING, "The patches of images, as columns.",
         .composite = unfold_composite, .split = split_images);

static Tensor *fold_composite(Call *call) {
  Tensor *input = ARG(INPUT);
  require_real(input, "input");
  Ints size = window_setting(call->args[1], 2, 1, "output_size");
  Sliding sliding = read_sliding(call->args + 2, size);
  const int64_t *kernel = sliding.kernel.at, *padding = sliding.padding.at;
  int64_t taps = kernel[0] * kernel[1], places = shape_numel((Ints){sliding.counts, 2});
  REQUIRE((input->ndim == 2 || input->ndim == 3) && input->shape[input->ndim - 2] % taps == 0 &&
              input->shape[input->ndim - 1] == places,
          "with these settings input must have shape (N, C * %" PRId64 ", %" PRId64 "), with or without N, not %s",
          taps, places, ints_text(shape_of(input)));
  Tensor *patches = OP(reshape, input,
                       INTS(input->ndim == 3 ? input->shape[0] : 1, input->shape[input->ndim - 2] / taps, kernel[0],
                            kernel[1], sliding.counts[0], sliding.counts[1]));
  Tensor *sums = OP(_patches, patches, 2, sliding.kernel, sliding.stride, sliding.dilation,
                    INTS(size.at[0] + 2 * padding[0], size.at[1] + 2 * padding[1]), 2, YES);
  sums = padded_by(sums, -padding[0], -padding[1]);
  return input->ndim == 3 ? sums : OP(squeeze, sums, 0);
}

OPERATOR(fold, DDP_AS_FUNCTIONAL, "Tensor input, Ints output_size, " SLIDING,
         "Adds up patches (N, C * KH * KW, L) into images: the transpose of F.unfold.", .composite = fold_composite,
         .split = split_signals);
