// Max and average pooling.
//
// Once it is known which tap (position in its window) holds each maximum, reading them is linear, and so is averaging.
// Each has its transpose as a second primitive, and the two are each other's gradient, to any order.
//
// The primitives take images. A volume is pooled slice by slice, and then along its depth.
#include "backend/pooling.h"

#include <inttypes.h>

#include "dispatch/fusion.h"
#include "dispatch/fusion_patterns.h"
#include "dispatch/placement/rules.h"
#include "ops/nn/windows.h"

enum { INPUT, KERNEL_SIZE, STRIDE, PADDING };

static Ints ones(int count) {
  static const int64_t values[] = {1, 1, 1};
  return (Ints){values, count};
}

// The window of a pooling that a user asked for, and the size of its result. Each has two or three axes.
typedef struct Pooling {
  Tensor *images;
  Ints kernel, stride, padding, dilation, size;
} Pooling;

static Pooling read_pooling(const Call *call, Value dilation, bool ceil_mode) {
  const Value *args = call->args;
  int axes = axes_of(call);
  Pooling pooling = {.images = as_images(args[INPUT].tensor, axes)};
  pooling.kernel = window_setting(args[KERNEL_SIZE], axes, 1, "kernel_size");
  pooling.stride = args[STRIDE].count > 0 ? window_setting(args[STRIDE], axes, 1, "stride") : pooling.kernel;
  pooling.padding = window_setting(args[PADDING], axes, 0, "padding");
  pooling.dilation = window_setting(dilation, axes, 1, "dilation");
  REQUIRE(shape_numel(of_plane(pooling.kernel)) <= INT32_MAX, "kernel_size %s is too large", ints_text(pooling.kernel));
  int64_t *size = pool_allocate((size_t)pooling.kernel.count, sizeof *size);
  for (int i = 0; i < pooling.kernel.count; i++) {
    WindowAxis axis = {pooling.kernel.at[i], pooling.stride.at[i], pooling.padding.at[i], pooling.dilation.at[i]};
    REQUIRE(axis.padding <= axis.size / 2, "padding %s must be at most half of kernel_size %s",
            setting_text(pooling.padding, axes), setting_text(pooling.kernel, axes));
    size[i] = window_count(&axis, pooling.images->shape[2 + i], ceil_mode);
  }
  pooling.size = (Ints){size, pooling.kernel.count};
  return pooling;
}

// ---- Volumes ----

static Pooling slice_pooling(const Pooling *whole) {
  return (Pooling){slices_of(whole->images), of_plane(whole->kernel),   of_plane(whole->stride),
                   of_plane(whole->padding), of_plane(whole->dilation), of_plane(whole->size)};
}

static Ints pair_of(int64_t rows, int64_t columns) {
  int64_t *pair = pool_allocate(2, sizeof *pair);
  pair[0] = rows;
  pair[1] = columns;
  return (Ints){pair, 2};
}

// Pooled slices as images (N, C, D, OH * OW), which takes no copy.
static Tensor *depth_as_rows(Tensor *slices, const Pooling *whole) {
  const int64_t *shape = whole->images->shape;
  Ints sizes = INTS(shape[0], shape[2], shape_numel(of_plane(whole->size)), shape[1]);
  return OP(permute, OP(reshape, OP(permute, slices, INTS(0, 2, 3, 1)), sizes), INTS(0, 3, 1, 2));
}

static Pooling depth_pooling(Tensor *slices, const Pooling *whole) {
  Tensor *images = depth_as_rows(slices, whole);
  return (Pooling){images,
                   pair_of(whole->kernel.at[0], 1),
                   pair_of(whole->stride.at[0], 1),
                   pair_of(whole->padding.at[0], 0),
                   pair_of(whole->dilation.at[0], 1),
                   pair_of(whole->size.at[0], images->shape[3])};
}

static Tensor *as_volumes(Tensor *rows, const Pooling *whole) {
  const int64_t *size = whole->size.at;
  return OP(reshape, OP(_contiguous, rows), INTS(rows->shape[0], rows->shape[1], size[0], size[1], size[2]));
}

// ---- Maxima ----

enum { DILATION = PADDING + 1, SIZE, TAPS, UNPOOLS, MAX_CEIL_MODE = SIZE, RETURN_INDICES = TAPS };

#define SAME_WINDOW(args) (args)[KERNEL_SIZE], (args)[STRIDE], (args)[PADDING], (args)[DILATION]
#define MAX_SETTINGS "Tensor input, Ints kernel_size, Ints stride, Ints padding, Ints dilation, Ints size"

static Window max_window(const Value *args) {
  return window_of(ints_of(args[KERNEL_SIZE]), ints_of(args[STRIDE]), ints_of(args[PADDING]), ints_of(args[DILATION]));
}

static Tensor *max_pool_forward(Call *call) {
  const FusedValues *fused = fused_input_of_max_pool(call->args[INPUT].tensor);
  Tensor *image = as_channels_last(call->args[INPUT].tensor);
  Window window = max_window(call->args);
  Tensor *pooled = new_images(image, image->shape[1], ints_of(call->args[SIZE]));
  DType tap_dtype = window.rows.size * window.columns.size <= UINT8_MAX + 1 ? DTYPE_UINT8 : DTYPE_INT32;
  Tensor *taps = tensor_empty_channels_last(shape_of(pooled), tap_dtype, call->device);
  if (fused) {
    backend_for(call->device)->fusion->max_pool(&pooled->array, &taps->array, fused, &window);
  } else if (pooled->numel > 0) {
    backend_for(call->device)->pooling->max(&pooled->array, &taps->array, &image->array, &window);
  }
  add_result(call, VALUE(taps));
  save(call, 0, taps);
  return pooled;
}

static void give_through_indices(const Backward *back, bool unpools) {
  GIVE(back, INPUT,
       OP_DEFERRING(_max_pool2d_backward, back->grad, SAME_WINDOW(back->args), image_size(input_shape(back, INPUT)),
                    saved(back, 0), unpools));
}

static void max_pool_backward(const Backward *back) { give_through_indices(back, true); }

OPERATOR(_max_pool2d, INTERNAL, MAX_SETTINGS, "The maximum of each window, and the tap that it came from.",
         .flags = OP_TAKES_DEFERRED, .forward = max_pool_forward, .backward = max_pool_backward);

static Tensor *select_or_unpool_forward(Call *call) {
  Tensor *input = as_channels_last(call->args[INPUT].tensor), *taps = call->args[TAPS].tensor;
  Ints size = ints_of(call->args[SIZE]);
  Window window = max_window(call->args);
  bool unpools = call->args[UNPOOLS].integer;
  Tensor *deferred = unpools ? fusion_defer_unpooling(input, taps, size, &window) : NULL;
  Tensor *result = deferred ? deferred : new_images(input, input->shape[1], size);
  if (result->numel > 0 && !deferred) {
    const PoolingKernels *kernels = backend_for(call->device)->pooling;
    (unpools ? kernels->max_backward : kernels->max_gather)(&result->array, &taps->array, &input->array, &window);
  }
  save(call, 0, taps);
  return result;
}

static void select_or_unpool_backward(const Backward *back) {
  give_through_indices(back, !back->args[UNPOOLS].integer);
}

OPERATOR(_max_pool2d_backward, INTERNAL, MAX_SETTINGS ", Tensor taps, Bool unpools",
         "Picks one tap of each window, or puts values back there.", .forward = select_or_unpool_forward,
         .backward = select_or_unpool_backward);

// Picking from an image of its own pixel numbers turns taps into positions.
static Tensor *positions_of(Tensor *taps, const Pooling *pooling) {
  const Tensor *images = pooling->images;
  Tensor *numbers = tensor_empty(image_size(shape_of(images)), DTYPE_FLOAT64, images->device);
  backend_for(images->device)->arange(&numbers->array, 1, 1);
  return as_dtype(OP(_max_pool2d_backward, broadcast_window(numbers, shape_of(images)), pooling->kernel,
                     pooling->stride, pooling->padding, pooling->dilation, image_size(shape_of(taps)), taps, NO),
                  DTYPE_INT64);
}

// `positions` is NULL unless they are wanted.
static Tensor *image_maxima(const Pooling *pooling, Tensor **positions) {
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, _max_pool2d, pooling->images, pooling->kernel, pooling->stride, pooling->padding,
             pooling->dilation, pooling->size);
  if (positions) {
    *positions = positions_of(results[1].tensor, pooling);
  }
  return results[0].tensor;
}

static Tensor *volume_maxima(const Pooling *whole, Tensor **positions) {
  Tensor *in_slice = NULL, *in_rows = NULL;
  Pooling of_slices = slice_pooling(whole);
  Pooling of_depth = depth_pooling(image_maxima(&of_slices, positions ? &in_slice : NULL), whole);
  Tensor *maxima = image_maxima(&of_depth, positions ? &in_rows : NULL);
  if (positions) {
    Tensor *slice = OP(long, OP(div, OP(double, OP(sub, in_rows, 1)), of_depth.size.at[1]));
    in_slice = OP(gather, depth_as_rows(in_slice, whole), 2, OP(add, slice, 1));
    *positions = as_volumes(OP(add, in_slice, slice, shape_numel(image_size(shape_of(of_slices.images)))), whole);
  }
  return as_volumes(maxima, whole);
}

static Tensor *max_pool_composite(Call *call) {
  int axes = axes_of(call);
  Pooling pooling = read_pooling(call, call->args[DILATION], call->args[MAX_CEIL_MODE].integer);
  Tensor *positions = NULL;
  Tensor *maxima =
      (axes == 3 ? volume_maxima : image_maxima)(&pooling, call->args[RETURN_INDICES].integer ? &positions : NULL);
  if (positions) {
    add_result(call, VALUE(from_images(positions, ARG(INPUT), axes)));
  }
  return from_images(maxima, ARG(INPUT), axes);
}

#define MAX_POOL_SIGNATURE \
  "Tensor input, Ints kernel_size, Ints? stride, Ints padding = 0, Ints dilation = 1, Bool ceil_mode = false, " \
  "Bool return_indices = false"

OPERATOR(max_pool1d, DDP_AS_FUNCTIONAL, MAX_POOL_SIGNATURE, "The maximum of each window of signals (N, C, L).",
         .composite = max_pool_composite, .data = AXES(1), .split = split_signals);

OPERATOR(max_pool2d, DDP_AS_FUNCTIONAL, MAX_POOL_SIGNATURE,
         "The maximum of each window of images (N, C, H, W). Indices count an image's pixels row by row, from 1.",
         .flags = OP_TAKES_DEFERRED, .composite = max_pool_composite, .data = AXES(2), .split = split_images);

OPERATOR(max_pool3d, DDP_AS_FUNCTIONAL, MAX_POOL_SIGNATURE, "The maximum of each window of volumes (N, C, D, H, W).",
         .composite = max_pool_composite, .data = AXES(3), .split = split_volumes);

// ---- Averages ----

enum { CEIL_MODE = PADDING + 1, COUNTS_PADDING, DIVISOR, RESULT_SIZE, SPREADS, IS_ADAPTIVE = CEIL_MODE };

static Tensor *avg_pool_forward(Call *call) {
  const Value *args = call->args;
  // To transpose a row-major input would take several times as long as its means.
  if (args[IS_ADAPTIVE].integer && !args[SPREADS].integer && ints_equal(ints_of(args[RESULT_SIZE]), ones(2)) &&
      ARG(INPUT)->numel && !tensor_is_channels_last(ARG(INPUT))) {
    return tensor_alias(OP(mean, args[INPUT], INTS(2, 3), YES));
  }
  Tensor *input = as_channels_last(args[INPUT].tensor);
  Tensor *result = new_images(input, input->shape[1], ints_of(args[RESULT_SIZE]));
  if (result->numel == 0 || input->numel == 0) {
    run_fill(result, 0);
    return result;
  }
  AveragePooling averaging = {
      .window = window_of(ints_of(args[KERNEL_SIZE]), ints_of(args[STRIDE]), ints_of(args[PADDING]), ones(2)),
      .is_adaptive = args[IS_ADAPTIVE].integer,
      .counts_padding = args[COUNTS_PADDING].integer,
      .divisor = args[DIVISOR].integer};
  const PoolingKernels *kernels = backend_for(call->device)->pooling;
  (args[SPREADS].integer ? kernels->average_backward : kernels->average)(&result->array, &input->array, &averaging);
  return result;
}

static void avg_pool_backward(const Backward *back) {
  const Value *args = back->args;
  GIVE(back, INPUT,
       OP(_avg_pool2d, back->grad, args[KERNEL_SIZE], args[STRIDE], args[PADDING], args[IS_ADAPTIVE],
          args[COUNTS_PADDING], args[DIVISOR], image_size(input_shape(back, INPUT)), (bool)!args[SPREADS].integer));
}

OPERATOR(_avg_pool2d, INTERNAL,
         "Tensor input, Ints kernel_size, Ints stride, Ints padding, Bool is_adaptive, Bool counts_padding, "
         "Int divisor, Ints size, Bool spreads = false",
         "Averages each window, or spreads values evenly over them.", .forward = avg_pool_forward,
         .backward = avg_pool_backward);

// `how.window` is not read.
static Tensor *averages(Pooling pooling, AveragePooling how) {
  if (pooling.size.count == 2) {
    return OP(_avg_pool2d, pooling.images, pooling.kernel, pooling.stride, pooling.padding, how.is_adaptive,
              how.counts_padding, how.divisor, pooling.size);
  }
  DType dtype = pooling.images->dtype;
  pooling.images = OP(to, pooling.images, dtype_for_arithmetic(dtype));
  Pooling of_depth = depth_pooling(averages(slice_pooling(&pooling), how), &pooling);
  how.divisor = how.divisor != 0;
  return OP(to, as_volumes(averages(of_depth, how), &pooling), dtype);
}

static Tensor *avg_pool_composite(Call *call) {
  const Value *args = call->args;
  Value divisor = call->arg_count > DIVISOR ? args[DIVISOR] : NIL;
  REQUIRE(!is_given(divisor) || divisor.integer != 0, "divisor_override must not be 0");
  Pooling pooling = read_pooling(call, VALUE(ones(1)), args[CEIL_MODE].integer);
  AveragePooling how = {.counts_padding = args[COUNTS_PADDING].integer, .divisor = divisor.integer};
  return from_images(averages(pooling, how), ARG(INPUT), axes_of(call));
}

#define AVG_POOL_SIGNATURE \
  "Tensor input, Ints kernel_size, Ints? stride, Ints padding = 0, Bool ceil_mode = false, Bool count_include_pad = " \
  "true"

OPERATOR(avg_pool1d, DDP_AS_FUNCTIONAL, AVG_POOL_SIGNATURE, "The mean of each window of signals (N, C, L).",
         .composite = avg_pool_composite, .data = AXES(1), .split = split_signals);

OPERATOR(avg_pool2d, DDP_AS_FUNCTIONAL, AVG_POOL_SIGNATURE ", Int? divisor_override",
         "The mean of each window of images (N, C, H, W).", .composite = avg_pool_composite, .data = AXES(2),
         .split = split_images);

OPERATOR(avg_pool3d, DDP_AS_FUNCTIONAL, AVG_POOL_SIGNATURE ", Int? divisor_override",
         "The mean of each window of volumes (N, C, D, H, W).", .composite = avg_pool_composite, .data = AXES(3),
         .split = split_volumes);

static Tensor *adaptive_avg_pool_composite(Call *call) {
  int axes = axes_of(call);
  Ints size = window_setting(call->args[1], axes, 0, "output_size"), unused = ones(size.count);
  Pooling pooling = {
      as_images(ARG(INPUT), axes), unused, unused, unused, unused, axes == 1 ? pair_of(1, size.at[1]) : size};
  return from_images(averages(pooling, (AveragePooling){.is_adaptive = true}), ARG(INPUT), axes);
}

OPERATOR(adaptive_avg_pool1d, DDP_AS_FUNCTIONAL, "Tensor input, Ints output_size",
         "Averages signals (N, C, L) down to a given length.", .composite = adaptive_avg_pool_composite,
         .data = AXES(1), .split = split_signals);

OPERATOR(adaptive_avg_pool2d, DDP_AS_FUNCTIONAL, "Tensor input, Ints output_size",
         "Averages images (N, C, H, W) down to a given size.", .composite = adaptive_avg_pool_composite,
         .data = AXES(2), .split = split_images);

OPERATOR(adaptive_avg_pool3d, DDP_AS_FUNCTIONAL, "Tensor input, Ints output_size",
         "Averages volumes (N, C, D, H, W) down to a given size.", .composite = adaptive_avg_pool_composite,
         .data = AXES(3), .split = split_volumes);
