// Max and average pooling.
//
// Once it is known which tap (position in its window) holds each maximum, reading them is linear, and so is averaging.
// Each has its transpose as a second primitive, and the two are each other's gradient, to any order.
#include "backend/pooling.h"

#include <inttypes.h>

#include "dispatch/fusion.h"
#include "dispatch/placement/rules.h"
#include "ops/nn/windows.h"

enum { INPUT, KERNEL_SIZE, STRIDE, PADDING };

static Ints pair_of_ones(void) {
  static const int64_t ones[] = {1, 1};
  return (Ints){ones, 2};
}

// The window of a pooling that a user asked for, and the size of its result.
typedef struct Pooling {
  Tensor *images;
  Ints kernel, stride, padding;
  int64_t size[2];
} Pooling;

static Pooling read_pooling(const Call *call, Ints dilation, bool ceil_mode) {
  const Value *args = call->args;
  Pooling pooling = {.images = as_images(args[INPUT].tensor, 2)};
  pooling.kernel = window_pair(args[KERNEL_SIZE], 2, 1, "kernel_size");
  pooling.stride = args[STRIDE].count > 0 ? window_pair(args[STRIDE], 2, 1, "stride") : pooling.kernel;
  pooling.padding = window_pair(args[PADDING], 2, 0, "padding");
  Window window = window_of(pooling.kernel, pooling.stride, pooling.padding, dilation);
  REQUIRE(window.rows.size * window.columns.size <= INT32_MAX, "kernel_size %s is too large",
          ints_text(pooling.kernel));
  REQUIRE(window.rows.padding <= window.rows.size / 2 && window.columns.padding <= window.columns.size / 2,
          "padding %s must be at most half of kernel_size %s", ints_text(pooling.padding), ints_text(pooling.kernel));
  pooling.size[0] = window_count(&window.rows, pooling.images->shape[2], ceil_mode);
  pooling.size[1] = window_count(&window.columns, pooling.images->shape[3], ceil_mode);
  return pooling;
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
  Tensor *result = new_images(input, input->shape[1], ints_of(call->args[SIZE]));
  Window window = max_window(call->args);
  bool unpools = call->args[UNPOOLS].integer;
  if (result->numel > 0 && !(unpools && defer_max_pool_backward(result, taps, input, &window))) {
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
static Tensor *positions_of(Tensor *taps, const Pooling *pooling, Ints dilation) {
  const Tensor *images = pooling->images;
  Tensor *numbers = tensor_empty(image_size(shape_of(images)), DTYPE_FLOAT64, images->device);
  backend_for(images->device)->arange(&numbers->array, 1, 1);
  return as_dtype(OP(_max_pool2d_backward, broadcast_window(numbers, shape_of(images)), pooling->kernel,
                     pooling->stride, pooling->padding, dilation, image_size(shape_of(taps)), taps, NO),
                  DTYPE_INT64);
}

static Tensor *max_pool2d_composite(Call *call) {
  const Tensor *input = call->args[INPUT].tensor;
  Ints dilation = window_pair(call->args[DILATION], 2, 1, "dilation");
  Pooling pooling = read_pooling(call, dilation, call->args[MAX_CEIL_MODE].integer);
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, _max_pool2d, pooling.images, pooling.kernel, pooling.stride, pooling.padding, dilation,
             INTS(pooling.size[0], pooling.size[1]));
  if (call->args[RETURN_INDICES].integer) {
    add_result(call, VALUE(from_images(positions_of(results[1].tensor, &pooling, dilation), input, 2)));
  }
  return from_images(results[0].tensor, input, 2);
}

OPERATOR(max_pool2d, DDP_AS_FUNCTIONAL,
         "Tensor input, Ints kernel_size, Ints? stride, Ints padding = 0, Ints dilation = 1, Bool ceil_mode = false, "
         "Bool return_indices = false",
         "The maximum of each window of images (N, C, H, W). Indices count an image's pixels row by row, from 1.",
         .flags = OP_TAKES_DEFERRED, .composite = max_pool2d_composite, .split = split_images);

// ---- Averages ----

enum { CEIL_MODE = PADDING + 1, COUNTS_PADDING, DIVISOR, RESULT_SIZE, SPREADS, IS_ADAPTIVE = CEIL_MODE };

static Tensor *avg_pool_forward(Call *call) {
  const Value *args = call->args;
  Tensor *input = as_channels_last(args[INPUT].tensor);
  Tensor *result = new_images(input, input->shape[1], ints_of(args[RESULT_SIZE]));
  if (result->numel == 0 || input->numel == 0) {
    run_fill(result, 0);
    return result;
  }
  AveragePooling averaging = {
      .window = window_of(ints_of(args[KERNEL_SIZE]), ints_of(args[STRIDE]), ints_of(args[PADDING]), pair_of_ones()),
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

static Tensor *avg_pool2d_composite(Call *call) {
  const Value *args = call->args;
  REQUIRE(!is_given(args[DIVISOR]) || args[DIVISOR].integer != 0, "divisor_override must not be 0");
  Pooling pooling = read_pooling(call, pair_of_ones(), args[CEIL_MODE].integer);
  Tensor *pooled = OP(_avg_pool2d, pooling.images, pooling.kernel, pooling.stride, pooling.padding, NO,
                      args[COUNTS_PADDING], args[DIVISOR].integer, INTS(pooling.size[0], pooling.size[1]));
  return from_images(pooled, args[INPUT].tensor, 2);
}

OPERATOR(avg_pool2d, DDP_AS_FUNCTIONAL,
         "Tensor input, Ints kernel_size, Ints? stride, Ints padding = 0, Bool ceil_mode = false, "
         "Bool count_include_pad = true, Int? divisor_override",
         "The mean of each window of images (N, C, H, W).", .composite = avg_pool2d_composite, .split = split_images);

static Tensor *adaptive_avg_pool2d_composite(Call *call) {
  Tensor *input = call->args[INPUT].tensor;
  Ints size = window_pair(call->args[1], 2, 0, "output_size"), unused = pair_of_ones();
  return from_images(OP(_avg_pool2d, as_images(input, 2), unused, unused, unused, YES, NO, 0, size), input, 2);
}

OPERATOR(adaptive_avg_pool2d, DDP_AS_FUNCTIONAL, "Tensor input, Ints output_size",
         "Averages images (N, C, H, W) down to a given size.", .composite = adaptive_avg_pool2d_composite,
         .split = split_images);
