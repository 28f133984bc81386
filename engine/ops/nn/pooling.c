// Max and average pooling.
//
// Once the maxima's taps are known, picking them is linear, and so is averaging. Each has its transpose as a second
// primitive, and the two are each other's gradient, to any order.
#include "backend/pooling.h"

#include <inttypes.h>

#include "dispatch/fusion.h"
#include "ops/nn/windows.h"

enum { INPUT, KERNEL_SIZE, STRIDE, PADDING };

static Ints pair_of_ones(void) {
  static const int64_t ones[] = {1, 1};
  return (Ints){ones, 2};
}

// The window of a pooling that a user asked for, and the size of its result.
typedef struct Request {
  Tensor *images;
  Ints kernel, stride, padding;
  int64_t size[2];
} Request;

static Request read_request(const Call *call, Ints dilation, bool ceil_mode) {
  const Value *args = call->args;
  Request request = {.images = as_images(args[INPUT].tensor, 2)};
  request.kernel = window_pair(args[KERNEL_SIZE], 2, 1, "kernel_size");
  request.stride = args[STRIDE].count > 0 ? window_pair(args[STRIDE], 2, 1, "stride") : request.kernel;
  request.padding = window_pair(args[PADDING], 2, 0, "padding");
  Window window = window_of(request.kernel, request.stride, request.padding, dilation);
  REQUIRE(window.rows.size * window.columns.size <= INT32_MAX, "kernel_size %s is too large",
          ints_text(request.kernel));
  REQUIRE(window.rows.padding <= window.rows.size / 2 && window.columns.padding <= window.columns.size / 2,
          "padding %s must be at most half of kernel_size %s", ints_text(request.padding), ints_text(request.kernel));
  request.size[0] = window_count(&window.rows, request.images->shape[2], ceil_mode);
  request.size[1] = window_count(&window.columns, request.images->shape[3], ceil_mode);
  return request;
}

// ---- Maxima ----

enum { DILATION = PADDING + 1, SIZE, TAPS, UNPICKS, MAX_CEIL_MODE = SIZE, RETURN_INDICES = TAPS };

#define SAME_WINDOW(args) (args)[KERNEL_SIZE], (args)[STRIDE], (args)[PADDING], (args)[DILATION]
#define MAX_SETTINGS "Tensor input, Ints kernel_size, Ints stride, Ints padding, Ints dilation, Ints size"

static Window max_window(const Value *args) {
  return window_of(ints_of(args[KERNEL_SIZE]), ints_of(args[STRIDE]), ints_of(args[PADDING]), ints_of(args[DILATION]));
}

static Tensor *maxima_forward(Call *call) {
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

static void give_through_taps(const Backward *back, bool unpicks) {
  GIVE(back, INPUT,
       OP_DEFERRING(follow_taps, back->grad, SAME_WINDOW(back->args), image_size(input_shape(back, INPUT)),
                    saved(back, 0), unpicks));
}

static void maxima_backward(const Backward *back) { give_through_taps(back, true); }

OPERATOR(window_maxima, INTERNAL, MAX_SETTINGS, "The maximum of each window, and the tap that it came from.",
         .flags = OP_TAKES_DEFERRED, .forward = maxima_forward, .backward = maxima_backward);

static Tensor *follow_taps_forward(Call *call) {
  Tensor *input = as_channels_last(call->args[INPUT].tensor), *taps = call->args[TAPS].tensor;
  Tensor *result = new_images(input, input->shape[1], ints_of(call->args[SIZE]));
  Window window = max_window(call->args);
  bool unpicks = call->args[UNPICKS].integer;
  if (result->numel > 0 && !(unpicks && defer_max_pool_backward(result, taps, input, &window))) {
    const PoolingKernels *kernels = backend_for(call->device)->pooling;
    (unpicks ? kernels->max_backward : kernels->max_gather)(&result->array, &taps->array, &input->array, &window);
  }
  save(call, 0, taps);
  return result;
}

static void follow_taps_backward(const Backward *back) { give_through_taps(back, !back->args[UNPICKS].integer); }

OPERATOR(follow_taps, INTERNAL, MAX_SETTINGS ", Tensor taps, Bool unpicks",
         "Picks one tap of each window, or puts values back there.", .forward = follow_taps_forward,
         .backward = follow_taps_backward);

// Picking from an image of its own pixel numbers turns taps into positions.
static Tensor *positions_of(Tensor *taps, const Request *request, Ints dilation) {
  const Tensor *images = request->images;
  Tensor *numbers = tensor_empty(image_size(shape_of(images)), DTYPE_FLOAT64, images->device);
  backend_for(images->device)->arange(&numbers->array, 1, 1);
  return as_dtype(OP(follow_taps, broadcast_window(numbers, shape_of(images)), request->kernel, request->stride,
                     request->padding, dilation, image_size(shape_of(taps)), taps, NO),
                  DTYPE_INT64);
}

static Tensor *max_pool2d_composite(Call *call) {
  const Tensor *input = call->args[INPUT].tensor;
  Ints dilation = window_pair(call->args[DILATION], 2, 1, "dilation");
  Request request = read_request(call, dilation, call->args[MAX_CEIL_MODE].integer);
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, window_maxima, request.images, request.kernel, request.stride, request.padding, dilation,
             INTS(request.size[0], request.size[1]));
  if (call->args[RETURN_INDICES].integer) {
    add_result(call, VALUE(from_images(positions_of(results[1].tensor, &request, dilation), input, 2)));
  }
  return from_images(results[0].tensor, input, 2);
}

OPERATOR(max_pool2d, DDP_AS_FUNCTIONAL,
         "Tensor input, Ints kernel_size, Ints? stride, Ints padding = 0, Ints dilation = 1, Bool ceil_mode = false, "
         "Bool return_indices = false",
         "The maximum of each window of images (N, C, H, W). Indices count an image's pixels row by row, from 1.",
         .flags = OP_TAKES_DEFERRED, .composite = max_pool2d_composite);

// ---- Averages ----

enum { CEIL_MODE = PADDING + 1, COUNTS_PADDING, DIVISOR, RESULT_SIZE, SPREADS, IS_ADAPTIVE = CEIL_MODE };

static Tensor *averages_forward(Call *call) {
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

static void averages_backward(const Backward *back) {
  const Value *args = back->args;
  GIVE(back, INPUT,
       OP(window_averages, back->grad, args[KERNEL_SIZE], args[STRIDE], args[PADDING], args[IS_ADAPTIVE],
          args[COUNTS_PADDING], args[DIVISOR], image_size(input_shape(back, INPUT)), (bool)!args[SPREADS].integer));
}

OPERATOR(window_averages, INTERNAL,
         "Tensor input, Ints kernel_size, Ints stride, Ints padding, Bool is_adaptive, Bool counts_padding, "
         "Int divisor, Ints size, Bool spreads = false",
         "Averages each window, or spreads values evenly over them.", .forward = averages_forward,
         .backward = averages_backward);

static Tensor *avg_pool2d_composite(Call *call) {
  const Value *args = call->args;
  REQUIRE(!is_given(args[DIVISOR]) || args[DIVISOR].integer != 0, "divisor_override must not be 0");
  Request request = read_request(call, pair_of_ones(), args[CEIL_MODE].integer);
  Tensor *pooled = OP(window_averages, request.images, request.kernel, request.stride, request.padding, NO,
                      args[COUNTS_PADDING], args[DIVISOR].integer, INTS(request.size[0], request.size[1]));
  return from_images(pooled, args[INPUT].tensor, 2);
}

OPERATOR(avg_pool2d, DDP_AS_FUNCTIONAL,
         "Tensor input, Ints kernel_size, Ints? stride, Ints padding = 0, Bool ceil_mode = false, "
         "Bool count_include_pad = true, Int? divisor_override",
         "The mean of each window of images (N, C, H, W).", .composite = avg_pool2d_composite);

static Tensor *adaptive_avg_pool2d_composite(Call *call) {
  Tensor *input = call->args[INPUT].tensor;
  Ints size = window_pair(call->args[1], 2, 0, "output_size"), unused = pair_of_ones();
  return from_images(OP(window_averages, as_images(input, 2), unused, unused, unused, YES, NO, 0, size), input, 2);
}

OPERATOR(adaptive_avg_pool2d, DDP_AS_FUNCTIONAL, "Tensor input, Ints output_size",
         "Averages images (N, C, H, W) down to a given size.", .composite = adaptive_avg_pool2d_composite);
