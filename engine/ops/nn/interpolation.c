// Resizes signals, images and volumes, as F.interpolate (lua/ddp/nn/interpolate.lua) asks: mostly one dimension at a
// time.
#include "backend/interpolation.h"

#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"
#include "ops/nn/cubic.h"

enum { INPUT, DIM, SIZE };

// ---- Weighted sums of a few places: see backend/interpolation.h ----

enum { POSITIONS = SIZE + 1, WEIGHTS, SPREADS };

// A dense tensor as (outer, length, inner), in the order of memory. The length covers `count` dimensions.
static const Array *around_dim(const Tensor *tensor, int dim, int count, bool has_channels_last) {
  int64_t length = shape_numel((Ints){tensor->shape + dim, count});
  int64_t inner = reduced_count(shape_of(tensor), ~0U << (dim + count)) * (has_channels_last ? tensor->shape[1] : 1);
  Ints shape = INTS(tensor->numel / (length * inner), length, inner);
  return &tensor_window(tensor, shape, INTS(length * inner, inner, 1), 0)->array;
}

static Tensor *weighted_sum_forward(Call *call) {
  const Value *args = call->args;
  Tensor *input = args[INPUT].tensor;
  int dim = (int)args[DIM].integer, count = args[SIZE].count;
  bool has_channels_last = dim > 1 && tensor_is_channels_last(input) && !tensor_is_contiguous(input);
  int64_t room[MAX_DIMS];
  Ints shape = resized_shape(shape_of(input), dim, args[SIZE].integers[0], room);
  room[dim + count - 1] = args[SIZE].integers[count - 1];
  Tensor *output = (has_channels_last ? tensor_empty_channels_last : tensor_empty)(shape, input->dtype, call->device);
  const InterpolationKernels *kernels = backend_for(call->device)->interpolation;
  if (output->numel > 0) {
    (args[SPREADS].integer ? kernels->backward : kernels->forward)(
        around_dim(output, dim, count, has_channels_last),
        around_dim(has_channels_last ? input : as_contiguous(input), dim, count, has_channels_last),
        &as_contiguous(args[POSITIONS].tensor)->array, &as_contiguous(args[WEIGHTS].tensor)->array);
  }
  save(call, 0, args[POSITIONS].tensor);
  save(call, 1, args[WEIGHTS].tensor);
  return output;
}

static void weighted_sum_backward(const Backward *back) {
  const Value *args = back->args;
  GIVE(back, INPUT,
       OP(_weighted_sum, back->grad, args[DIM],
          ((Ints){input_shape(back, INPUT).at + args[DIM].integer, args[SIZE].count}), saved(back, 0), saved(back, 1),
          (bool)!args[SPREADS].integer));
}

OPERATOR(_weighted_sum, INTERNAL, "Tensor input, Dim dim, Ints size, Tensor positions, Tensor weights, Bool spreads",
         "Weighted sums along one dimension, or two as if flattened, by a kernel, or their transpose; unchecked.",
         .forward = weighted_sum_forward, .backward = weighted_sum_backward);

// Each is (outputs, taps).
typedef struct Taps {
  Tensor *positions, *weights;
} Taps;

static Tensor *weighted_sum(Tensor *input, int dim, Taps taps) {
  Tensor *positions = taps.positions, *weights = taps.weights;
  if (backend_for(input->device)->interpolation) {
    return OP(_weighted_sum, input, dim, positions->shape[0], positions, weights, NO);
  }
  int64_t shape[] = {weights->shape[0], 1, 1, 1, 1, 1, 1, 1};
  Tensor *sum = NULL;
  for (int64_t tap = 0; tap < positions->shape[1]; tap++) {
    Tensor *values = OP(index_select, input, dim, OP(select, positions, 1, tap));
    Tensor *weight = OP(reshape, OP(select, weights, 1, tap), ((Ints){shape, input->ndim - dim}));
    sum = sum ? OP(_add_scaled, sum, values, weight) : OP(mul, values, weight);
  }
  return sum;
}

// ---- The places and weights of each mode ----

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };

// One dimension's change from `length` to `size`, with outputs `spacing` inputs apart.
typedef struct Resizing {
  int64_t length, size, mode;
  double spacing;
  bool aligns_corners, antialiases;
  DType dtype; // Of the weights.
  Device device;
} Resizing;

// The numbers of a block of outputs, from 0. For a long signal, the steps towards its positions and weights would take
// far more memory than the signal, so they are made a block at a time.
static Tensor *output_numbers(const Tensor *block, int64_t first) {
  return OP(arange, first, first + block->shape[0] - 1, 1, DTYPE_INT64, block->device);
}

// Where each output lies among the inputs, counted from 0: (output + shift) * spacing.
static Tensor *coordinates(Tensor *outputs, double shift, double spacing, DType dtype) {
  return OP(mul, OP(add, OP(to, outputs, dtype), shift), spacing);
}

// The positions of whole coordinates. Beyond the edges, the edge repeats.
static Tensor *positions_at(Tensor *whole, int64_t length) { return OP(clamp, OP(add, whole, 1), 1, length); }

static bool repeats_each(const Resizing *how) {
  int64_t times = how->size / how->length;
  return how->size == times * how->length && how->spacing == 1 / (double)times;
}

static Tensor *nearest_positions(const Resizing *how) {
  Tensor *positions = tensor_empty(INTS(how->size), DTYPE_INT64, how->device);
  bool repeats = repeats_each(how);
  double shift = repeats || how->mode == NEAREST_EXACT ? 0.5 : 0;
  for (int64_t first = 0; first < how->size; first += block_length(how->size)) {
    size_t mark = pool_mark();
    Tensor *block = block_of(positions, 0, first, block_length(how->size));
    // PyTorch rounds these in float32 whatever the input's dtype, which decides the ties.
    Tensor *places =
        coordinates(output_numbers(block, first), shift, how->spacing, repeats ? DTYPE_FLOAT64 : DTYPE_FLOAT32);
    run_copy(block, positions_at(OP(long, places), how->length));
    pool_drain(mark);
  }
  return positions;
}

static double corner_spacing(const Resizing *how) {
  return how->size > 1 ? (double)(how->length - 1) / (double)(how->size - 1) : 0;
}

static Taps neighbour_taps(const Resizing *how, Tensor *outputs, Tensor *offsets) {
  Tensor *places = how->aligns_corners ? coordinates(outputs, 0, corner_spacing(how), how->dtype)
                                       : OP(sub, coordinates(outputs, 0.5, how->spacing, how->dtype), 0.5);
  places = how->mode == LINEAR ? OP(clamp, places, 0) : places;
  offsets = how->mode == LINEAR ? offsets : OP(sub, offsets, 1);
  // The offsets meet only fractions, because float32 cannot tell neighbours apart beyond 2^24.
  Tensor *floors = OP(floor, places), *distances = OP(abs, OP(sub, OP(sub, places, floors), offsets));
  return (Taps){positions_at(OP(add, OP(long, floors), offsets), how->length),
                how->mode == LINEAR ? OP(sub, 1, distances) : cubic_weights(distances, -0.75)};
}

// An antialiasing filter is stretched by this factor, so that it covers all inputs of a shrinking dimension.
static double stretch_of(const Resizing *how) {
  return fmax(1, how->aligns_corners ? corner_spacing(how) : how->spacing);
}

// The filter is cut off at the edges and scaled to a sum of 1. Its taps beyond its end repeat its last position.
static Taps antialiasing_taps(const Resizing *how, Tensor *outputs, Tensor *offsets) {
  double stretch = stretch_of(how), reach = how->mode == LINEAR ? stretch : 2 * stretch;
  Tensor *centres = coordinates(outputs, 0.5, how->aligns_corners ? corner_spacing(how) : how->spacing, DTYPE_FLOAT64);
  Tensor *places = OP(add, OP(clamp, OP(floor, OP(add, centres, 0.5 - reach)), 0), offsets);
  Tensor *end = OP(clamp, OP(floor, OP(add, centres, 0.5 + reach)), 1, how->length);
  Tensor *distances = OP(div, OP(abs, OP(sub, OP(add, places, 0.5), centres)), stretch);
  Tensor *weights = how->mode == LINEAR ? OP(sub, 1, distances) : cubic_weights(distances, -0.5);
  weights = OP(where, OP(lt, places, end), weights, 0);
  return (Taps){OP(minimum, OP(add, places, 1), end), OP(div, weights, OP(sum, weights, 1, YES))};
}

static Taps taps_of(const Resizing *how) {
  if (how->mode <= NEAREST_EXACT) {
    return (Taps){OP(unsqueeze, nearest_positions(how), 1), OP(ones, INTS(how->size, 1), how->dtype, how->device)};
  }
  double width = how->mode == LINEAR ? 2 : 4;
  width = how->antialiases ? fmin(ceil(width * stretch_of(how)), (double)how->length) : width;
  Tensor *offsets = OP(arange, 0, (int64_t)width - 1, 1, DTYPE_INT64, how->device);
  Taps taps = {.positions = tensor_empty(INTS(how->size, offsets->numel), DTYPE_INT64, how->device)};
  taps.weights = tensor_empty_like(taps.positions, how->dtype);
  for (int64_t first = 0; first < how->size; first += block_length(how->size)) {
    size_t mark = pool_mark();
    Tensor *block = block_of(taps.positions, 0, first, block_length(how->size));
    Taps made = (how->antialiases ? antialiasing_taps
                                  : neighbour_taps)(how, OP(unsqueeze, output_numbers(block, first), 1), offsets);
    run_copy(block, made.positions);
    run_copy(block_of(taps.weights, 0, first, block_length(how->size)), made.weights);
    pool_drain(mark);
  }
  return taps;
}

// ---- Resizing ----

static Tensor *repeated(Tensor *input, int dim, int64_t times) {
  int64_t room[MAX_DIMS];
  Tensor *column = OP(unsqueeze, input, dim + 1);
  Tensor *copies = OP(_contiguous, OP(expand, column, resized_shape(shape_of(column), dim + 1, times, room)));
  return OP(flatten, copies, dim, dim + 1);
}

static bool has_kernel(const Tensor *input) {
  return backend_for(input->device)->interpolation && dtype_is_real(input->dtype);
}

static Tensor *resized(Tensor *input, int dim, const Resizing *how) {
  if (how->mode > NEAREST_EXACT || has_kernel(input)) {
    return weighted_sum(OP(to, input, how->dtype), dim, taps_of(how));
  }
  return repeats_each(how) ? repeated(input, dim, how->size / how->length)
                           : OP(index_select, input, dim, nearest_positions(how));
}

// Where the channels of a pixel fill vectors, memory is the limit, and one pass over both dimensions is faster than
// two.
static bool resizes_in_one_pass(const Tensor *input, const Resizing *rows) {
  enum { FEWEST_CHANNELS = 16 };
  return has_kernel(input) && tensor_is_channels_last(input) && input->shape[1] >= FEWEST_CHANNELS && input->numel &&
         rows->mode != CUBIC && !rows->antialiases;
}

// Each pair of an entry of `rows` and one of `columns`, as (rows, columns, row taps, column taps).
static Tensor *of_rows(Tensor *table) { return OP(reshape, table, INTS(table->shape[0], 1, table->shape[1], 1)); }
static Tensor *of_columns(Tensor *table) { return OP(unsqueeze, table, 1); }

static Tensor *resized_images(Tensor *input, const Resizing *rows, const Resizing *columns) {
  Taps down = taps_of(rows), across = taps_of(columns);
  Ints shape = INTS(shape_numel(INTS(rows->size, columns->size)), -1);
  Tensor *positions = OP(add, of_columns(across.positions), of_rows(OP(sub, down.positions, 1)), columns->length);
  Tensor *weights = OP(mul, of_rows(down.weights), of_columns(across.weights));
  return OP(_weighted_sum, OP(to, input, rows->dtype), 2, INTS(rows->size, columns->size),
            OP(reshape, positions, shape), OP(reshape, weights, shape), NO);
}

enum { SIZES = 1, MODE, ALIGN_CORNERS, ANTIALIAS, FIRST_SPACING };

static Resizing resizing_of(const Call *call, int axis) {
  const Value *args = call->args;
  const Tensor *input = ARG(INPUT);
  Resizing how = {.length = input->shape[2 + axis],
                  .size = args[SIZES].integers[axis],
                  .mode = args[MODE].integer,
                  .spacing = args[FIRST_SPACING + axis].number,
                  .aligns_corners = args[ALIGN_CORNERS].integer,
                  .antialiases = args[ANTIALIAS].integer,
                  .dtype = dtype_for_arithmetic(input->dtype),
                  .device = input->device};
  REQUIRE(how.length > 0 && how.size > 0, "cannot resize dimension %d of shape %s to %" PRId64, axis + 3,
          ints_text(shape_of(input)), how.size);
  if (how.mode > NEAREST_EXACT) {
    require_real(input, "input");
  }
  // A weight of 0 would still spread a NaN or an infinity along a dimension that stays as it is.
  if (how.size == how.length && (how.mode == LINEAR || how.antialiases)) {
    how.mode = NEAREST;
    how.spacing = 1;
  }
  return how;
}

static Tensor *interpolate_composite(Call *call) {
  Tensor *result = ARG(INPUT);
  modes.subject = "interpolate";
  int axes = call->args[SIZES].count;
  REQUIRE(axes >= 1 && axes <= 3 && result->ndim == axes + 2, "cannot resize shape %s to %s",
          ints_text(shape_of(result)), ints_text(ints_of(call->args[SIZES])));
  Resizing how[3];
  for (int axis = 0; axis < axes; axis++) {
    how[axis] = resizing_of(call, axis);
  }
  if (axes == 2 && resizes_in_one_pass(result, &how[0])) {
    return OP(to, resized_images(result, &how[0], &how[1]), result->dtype);
  }
  // The last dimension is the slowest to index, so it is resized while there are the fewest rows.
  bool grows = how[0].size >= how[0].length;
  for (int step = 0; step < axes; step++) {
    int axis = grows ? axes - 1 - step : step;
    result = resized(result, 2 + axis, &how[axis]);
  }
  return OP(to, result, ARG(INPUT)->dtype);
}

static bool split_interpolate(Call *call) { return split_rows(call, ~3U); }

OPERATOR(_interpolate, INTERNAL,
         "Tensor input, Ints size, {nearest|nearest_exact|linear|cubic} mode, Bool align_corners, Bool antialias, "
         "Number spacing, Number? second_spacing, Number? third_spacing",
         "Resizes the dimensions after (N, C), with outputs these spacings of inputs apart.",
         .composite = interpolate_composite, .split = split_interpolate);
