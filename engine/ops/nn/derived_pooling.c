// Poolings that are written with other operators: adaptive maxima, unpooling and p-norms.
#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/nn/windows.h"

enum { INPUT };

// ---- Adaptive maxima ----

// The positions of the windows that share out `length`, as (count, taps). A short window repeats its last.
static Tensor *adaptive_windows(int64_t length, int64_t count, Device device) {
  REQUIRE(length <= INT32_MAX, "the input is too long, at %" PRId64, length);
  int64_t taps = (length - 1) / count + 1 + (length % count != 0);
  Tensor *windows = tensor_empty(INTS(count, taps), DTYPE_INT64, DEVICE_CPU);
  int64_t *position = windows->data;
  for (int64_t window = 0; window < count; window++) {
    AveragedSpan span = averaged_span(&(AveragePooling){.is_adaptive = true}, NULL, window, length, count);
    for (int64_t tap = 0; tap < taps; tap++) {
      *position++ = tap < span.count ? span.begin + tap + 1 : span.end;
    }
  }
  return on_device(windows, device);
}

static Tensor *adaptive_argmax_forward(Call *call) {
  Tensor *input = ARG(INPUT);
  int dim = (int)call->args[1].integer;
  int64_t room[MAX_DIMS], count = call->args[2].integer, inner = reduced_count(shape_of(input), ~0U << (dim + 1));
  Tensor *windows = adaptive_windows(input->shape[dim], count, call->device);
  Tensor *seen = OP(reshape, OP(index_select, input, dim, OP(flatten, windows)),
                    INTS(shape_numel((Ints){input->shape, dim}), count, windows->shape[1], inner));
  Tensor *best = OP(add_, OP(argmax, seen, 2), OP(sub, OP(narrow, windows, 1, 0, 1), 1));
  return OP(reshape, best, resized_shape(shape_of(input), dim, count, room));
}

OPERATOR(_adaptive_argmax, INTERNAL, "Tensor input, Dim dim, Int count",
         "The position of the maximum of each of the windows that share out a dimension.",
         .forward = adaptive_argmax_forward);

// Whether the windows are those of an ordinary pooling, whose kernel size it then writes.
static bool has_even_windows(const int64_t *lengths, const int64_t *counts, int axes, int64_t *kernel) {
  bool are_even = true;
  for (int axis = 0; axis < axes; axis++) {
    kernel[axis] = lengths[axis] / counts[axis];
    are_even &= lengths[axis] % counts[axis] == 0;
  }
  return are_even;
}

// (..., N * C) as (N, C, ...).
static Tensor *with_channels_first(Tensor *pooled, const Tensor *images) {
  return OP(unflatten, OP(_contiguous, OP(movedim, pooled, -1, 0)), 0, INTS(images->shape[0], images->shape[1]));
}

// Pools the last dimension first, so that of equal values the first in row-major order wins.
static Tensor *adaptive_max_pool_composite(Call *call) {
  int axes = axes_of(call);
  Tensor *images = as_images(ARG(INPUT), axes), *positions = NULL;
  Ints size = window_setting(call->args[1], axes, 1, "output_size");
  int64_t kernel[3];
  if (has_even_windows(shape_of(images).at + images->ndim - axes, size.at + size.count - axes, axes, kernel)) {
    const Operator *pools[] = {OP_NAMED(max_pool1d), OP_NAMED(max_pool2d), OP_NAMED(max_pool3d)};
    Value results[DDP_MAX_RESULTS];
    operator_call(pools[axes - 1], VALUES(ARG(INPUT), ((Ints){kernel, axes}), NIL, 0, 1, NO, call->args[2]), results);
    if (call->args[2].integer) {
      add_result(call, results[1]);
    }
    return results[0].tensor;
  }
  // With the channels of all samples last, each step works on whole vectors.
  Tensor *values = OP(_contiguous, OP(movedim, OP(flatten, images, 0, 1), 0, -1));
  for (int dim = size.count - 1; dim >= size.count - axes; dim--) {
    Tensor *best = OP(_adaptive_argmax, OP(detach, values), dim, size.at[dim]);
    values = OP(gather, values, dim, best);
    if (call->args[2].integer) {
      int64_t step = reduced_count(shape_of(images), ~0U << (dim + 3));
      positions = positions ? OP(sub_, OP(add_, OP(gather, positions, dim, best), best, step), step) : best;
    }
  }
  if (positions) {
    add_result(call, VALUE(from_images(with_channels_first(positions, images), ARG(INPUT), axes)));
  }
  return from_images(with_channels_first(values, images), ARG(INPUT), axes);
}

#define ADAPTIVE_SIGNATURE "Tensor input, Ints output_size, Bool return_indices = false"

OPERATOR(adaptive_max_pool1d, DDP_AS_FUNCTIONAL, ADAPTIVE_SIGNATURE,
         "The maxima of the windows that give signals (N, C, L) a length.", .composite = adaptive_max_pool_composite,
         .data = AXES(1), .split = split_signals);
OPERATOR(adaptive_max_pool2d, DDP_AS_FUNCTIONAL, ADAPTIVE_SIGNATURE,
         "The maxima of the windows that give images (N, C, H, W) a size.", .composite = adaptive_max_pool_composite,
         .data = AXES(2), .split = split_images);
OPERATOR(adaptive_max_pool3d, DDP_AS_FUNCTIONAL, ADAPTIVE_SIGNATURE,
         "The maxima of the windows that give volumes (N, C, D, H, W) a size.",
         .composite = adaptive_max_pool_composite, .data = AXES(3), .split = split_volumes);

// ---- Unpooling ----

enum { INDICES = 1, KERNEL_SIZE, STRIDE, PADDING, OUTPUT_SIZE };

static Ints unpooled_shape(const Call *call, int64_t *shape) {
  const Value *args = call->args;
  int axes = axes_of(call), ndim = ARG(INPUT)->ndim;
  Ints kernel = window_setting(args[KERNEL_SIZE], axes, 1, "kernel_size"), wanted = ints_of(args[OUTPUT_SIZE]);
  Ints stride = args[STRIDE].count > 0 ? window_setting(args[STRIDE], axes, 1, "stride") : kernel;
  Ints padding = window_setting(args[PADDING], axes, 0, "padding");
  REQUIRE(!is_given(args[OUTPUT_SIZE]) || wanted.count == axes || wanted.count == ndim,
          "output_size must hold %d or %d sizes, not %s", axes, ndim, ints_text(wanted));
  for (int d = 0; d < ndim; d++) {
    int axis = kernel.count - (ndim - d);
    shape[d] = ARG(INPUT)->shape[d];
    if (d >= ndim - axes) {
      int64_t usual = (shape[d] - 1) * stride.at[axis] + kernel.at[axis] - 2 * padding.at[axis];
      shape[d] = wanted.count ? wanted.at[wanted.count - (ndim - d)] : usual;
      REQUIRE(shape[d] > 0 && shape[d] > usual - stride.at[axis] && shape[d] < usual + stride.at[axis],
              "a size of %" PRId64 " cannot have been pooled to dimension %d of input %s", shape[d], d + 1,
              ints_text(shape_of(ARG(INPUT))));
    }
  }
  return (Ints){shape, ndim};
}

static Tensor *max_unpool_composite(Call *call) {
  Tensor *input = ARG(INPUT);
  int first = input->ndim - axes_of(call);
  as_images(input, axes_of(call));
  require_shape(ARG(INDICES), shape_of(input), "indices");
  int64_t room[MAX_DIMS];
  Ints shape = unpooled_shape(call, room);
  Tensor *zeros = OP(flatten, new_zeros(shape, input->dtype, call->device), first, -1);
  Tensor *indices = checked_indices(ARG(INDICES), (IndexRange){.limit = zeros->shape[first]}, "indices", "positions");
  return OP(reshape, OP(scatter, zeros, first, OP(flatten, indices, first, -1), OP(flatten, input, first, -1)), shape);
}

static bool split_unpool(Call *call) {
  Tensor whole = whole_description(ARG(INPUT)), of_indices = whole_description(ARG(INDICES));
  const Tensor *leader = is_split(ARG(INPUT)) ? ARG(INPUT) : ARG(INDICES);
  return ints_equal(shape_of(&whole), shape_of(&of_indices)) && leader->split.dim < leader->ndim - axes_of(call) &&
         split_pointwise(call);
}

#define UNPOOL_SIGNATURE \
  "Tensor input, Tensor indices, Ints kernel_size, Ints? stride, Ints padding = 0, Ints? output_size"

OPERATOR(max_unpool1d, DDP_AS_FUNCTIONAL, UNPOOL_SIGNATURE, "Puts the results of max_pool1d back among zeros.",
         .composite = max_unpool_composite, .data = AXES(1), .split = split_unpool);
OPERATOR(max_unpool2d, DDP_AS_FUNCTIONAL, UNPOOL_SIGNATURE, "Puts the results of max_pool2d back among zeros.",
         .composite = max_unpool_composite, .data = AXES(2), .split = split_unpool);
OPERATOR(max_unpool3d, DDP_AS_FUNCTIONAL, UNPOOL_SIGNATURE, "Puts the results of max_pool3d back among zeros.",
         .composite = max_unpool_composite, .data = AXES(3), .split = split_unpool);

// ---- p-norms ----

static Tensor *lp_pool_composite(Call *call) {
  const Value *args = call->args;
  double p = args[1].number;
  require_real(ARG(INPUT), "input");
  REQUIRE(p != 0 && isfinite(p), "norm_type must be finite and not 0, but is %g", p);
  int64_t taps = shape_numel(window_setting(args[2], axes_of(call), 1, "kernel_size"));
  const Operator *pools[] = {OP_NAMED(avg_pool1d), OP_NAMED(avg_pool2d), OP_NAMED(avg_pool3d)};
  Tensor *powers = OP(pow, OP(to, ARG(INPUT), dtype_for_arithmetic(ARG(INPUT)->dtype)), p);
  Tensor *sums =
      OP(mul, operator_call(pools[axes_of(call) - 1], VALUES(powers, args[2], args[3], 0, args[4]), NULL), taps);
  // The root has an infinite slope at 0, where the gradient is taken as 0.
  Tensor *is_zero = OP(eq, sums, 0);
  return OP(to, OP(where, is_zero, pow(0, 1 / p), OP(pow, OP(where, is_zero, 1, sums), 1 / p)), ARG(INPUT)->dtype);
}

#define LP_SIGNATURE "Tensor input, Number norm_type, Ints kernel_size, Ints? stride, Bool ceil_mode = false"

OPERATOR(lp_pool1d, DDP_AS_FUNCTIONAL, LP_SIGNATURE,
         "The p-th root of the sum of p-th powers in each window of signals.", .composite = lp_pool_composite,
         .data = AXES(1), .split = split_signals);
OPERATOR(lp_pool2d, DDP_AS_FUNCTIONAL, LP_SIGNATURE,
         "The p-th root of the sum of p-th powers in each window of images.", .composite = lp_pool_composite,
         .data = AXES(2), .split = split_images);
OPERATOR(lp_pool3d, DDP_AS_FUNCTIONAL, LP_SIGNATURE,
         "The p-th root of the sum of p-th powers in each window of volumes.", .composite = lp_pool_composite,
         .data = AXES(3), .split = split_volumes);
