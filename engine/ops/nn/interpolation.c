// Resizes one dimension of a signal or an image. F.interpolate (lua/ddp/nn/interpolate.lua) does so for each in turn.
#include "backend/interpolation.h"
#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

enum { INPUT, DIM, SIZE };

// ---- Weighted sums of a few places: see backend/interpolation.h ----

enum { POSITIONS = SIZE + 1, WEIGHTS, SPREADS };

// A dense tensor as (outer, length, inner), in the order of memory.
static const Array *around_dim(const Tensor *tensor, int dim, bool has_channels_last) {
  int64_t length = tensor->shape[dim];
  int64_t inner = reduced_count(shape_of(tensor), ~0U << (dim + 1)) * (has_channels_last ? tensor->shape[1] : 1);
  Ints shape = INTS(tensor->numel / (length * inner), length, inner);
  return &tensor_window(tensor, shape, INTS(length * inner, inner, 1), 0)->array;
}

static Tensor *weighted_sum_forward(Call *call) {
  const Value *args = call->args;
  Tensor *input = args[INPUT].tensor;
  int dim = (int)args[DIM].integer;
  bool has_channels_last = dim > 1 && tensor_is_channels_last(input) && !tensor_is_contiguous(input);
  int64_t room[MAX_DIMS];
  Ints shape = resized_shape(shape_of(input), dim, args[SIZE].integer, room);
  Tensor *output = (has_channels_last ? tensor_empty_channels_last : tensor_empty)(shape, input->dtype, call->device);
  const InterpolationKernels *kernels = backend_for(call->device)->interpolation;
  if (output->numel > 0) {
    (args[SPREADS].integer ? kernels->backward : kernels->forward)(
        around_dim(output, dim, has_channels_last),
        around_dim(has_channels_last ? input : as_contiguous(input), dim, has_channels_last),
        &as_contiguous(args[POSITIONS].tensor)->array, &as_contiguous(args[WEIGHTS].tensor)->array);
  }
  save(call, 0, args[POSITIONS].tensor);
  save(call, 1, args[WEIGHTS].tensor);
  return output;
}

static void weighted_sum_backward(const Backward *back) {
  const Value *args = back->args;
  GIVE(back, INPUT,
       OP(_weighted_sum, back->grad, args[DIM], input_shape(back, INPUT).at[args[DIM].integer], saved(back, 0),
          saved(back, 1), (bool)!args[SPREADS].integer));
}

OPERATOR(_weighted_sum, INTERNAL, "Tensor input, Dim dim, Int size, Tensor positions, Tensor weights, Bool spreads",
         "Weighted sums along a dimension by a kernel, or their transpose; unchecked.", .forward = weighted_sum_forward,
         .backward = weighted_sum_backward);

static Tensor *weighted_sum(Tensor *input, int dim, Tensor *positions, Tensor *weights) {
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

enum { SPACING = SIZE + 1, MODE, ALIGN_CORNERS };
enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };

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

static Tensor *repeated(Tensor *input, int dim, int64_t times) {
  int64_t room[MAX_DIMS];
  Tensor *column = OP(unsqueeze, input, dim + 1);
  Tensor *copies = OP(_contiguous, OP(expand, column, resized_shape(shape_of(column), dim + 1, times, room)));
  return OP(flatten, copies, dim, dim + 1);
}

static Tensor *nearest(const Call *call, int dim) {
  Tensor *input = call->args[INPUT].tensor;
  int64_t size = call->args[SIZE].integer, times = size / input->shape[dim];
  double spacing = call->args[SPACING].number;
  bool has_kernel = backend_for(input->device)->interpolation && dtype_is_real(input->dtype);
  bool repeats = size == times * input->shape[dim] && spacing == 1 / (double)times;
  if (repeats && !has_kernel) {
    return repeated(input, dim, times);
  }
  Tensor *positions = tensor_empty(INTS(size), DTYPE_INT64, input->device);
  double shift = repeats || call->args[MODE].integer == NEAREST_EXACT ? 0.5 : 0;
  for (int64_t first = 0; first < size; first += block_length(size)) {
    size_t mark = pool_mark();
    Tensor *block = block_of(positions, 0, first, block_length(size));
    // PyTorch rounds these in float32 whatever the input's dtype, which decides the ties.
    Tensor *places = coordinates(output_numbers(block, first), shift, spacing, repeats ? DTYPE_FLOAT64 : DTYPE_FLOAT32);
    run_copy(block, positions_at(OP(long, places), input->shape[dim]));
    pool_drain(mark);
  }
  if (!has_kernel) {
    return OP(index_select, input, dim, positions);
  }
  DType dtype = dtype_for_arithmetic(input->dtype);
  return weighted_sum(OP(to, input, dtype), dim, OP(unsqueeze, positions, 1),
                      OP(ones, INTS(size, 1), dtype, input->device));
}

// Keys's cubic with a = -0.75, for neighbours at these distances, which are up to 2.
static Tensor *cubic_weights(Tensor *distance) {
  const double a = -0.75;
  Tensor *near = OP(add, OP(mul, OP(sub, OP(mul, distance, a + 2), a + 3), OP(square, distance)), 1);
  Tensor *far = OP(mul, OP(mul, OP(sub, distance, 1), OP(square, OP(sub, distance, 2))), a);
  return OP(where, OP(le, distance, 1), near, far);
}

static Tensor *linear_or_cubic(const Call *call, int dim) {
  require_real(call->args[INPUT].tensor, "input");
  DType dtype = dtype_for_arithmetic(call->args[INPUT].tensor->dtype);
  Tensor *input = OP(to, call->args[INPUT], dtype);
  int64_t size = call->args[SIZE].integer;
  bool is_linear = call->args[MODE].integer == LINEAR;
  double corner_spacing = size > 1 ? (double)(input->shape[dim] - 1) / (double)(size - 1) : 0;
  Tensor *offsets = OP(arange, is_linear ? 0 : -1, is_linear ? 1 : 2, 1, DTYPE_INT64, input->device);
  Tensor *positions = tensor_empty(INTS(size, offsets->numel), DTYPE_INT64, input->device);
  Tensor *weights = tensor_empty_like(positions, dtype);
  for (int64_t first = 0; first < size; first += block_length(size)) {
    size_t mark = pool_mark();
    Tensor *block = block_of(positions, 0, first, block_length(size)), *outputs = output_numbers(block, first);
    Tensor *places = call->args[ALIGN_CORNERS].integer
                         ? coordinates(outputs, 0, corner_spacing, dtype)
                         : OP(sub, coordinates(outputs, 0.5, call->args[SPACING].number, dtype), 0.5);
    places = OP(unsqueeze, is_linear ? OP(clamp, places, 0) : places, 1);
    // The offsets meet only fractions, because float32 cannot tell neighbours apart beyond 2^24.
    Tensor *floors = OP(floor, places), *distances = OP(abs, OP(sub, OP(sub, places, floors), offsets));
    run_copy(block, positions_at(OP(add, OP(long, floors), offsets), input->shape[dim]));
    run_copy(block_of(weights, 0, first, block_length(size)),
             is_linear ? OP(sub, 1, distances) : cubic_weights(distances));
    pool_drain(mark);
  }
  return weighted_sum(input, dim, positions, weights);
}

static Tensor *interpolate_composite(Call *call) {
  Tensor *input = call->args[INPUT].tensor;
  modes.subject = "interpolate";
  int dim = wrap_dim(call->args[DIM].integer, input->ndim);
  REQUIRE(input->ndim > 0 && input->ndim < MAX_DIMS && input->shape[dim] > 0 && call->args[SIZE].integer > 0,
          "cannot resize dimension %d of shape %s to %lld", dim + 1, ints_text(shape_of(input)),
          (long long)call->args[SIZE].integer);
  int64_t mode = call->args[MODE].integer;
  // A weight of 0 would still spread a NaN or an infinity along a dimension that stays as it is.
  bool stays = mode == LINEAR && call->args[SIZE].integer == input->shape[dim] && dtype_is_real(input->dtype);
  return OP(to, mode <= NEAREST_EXACT || stays ? nearest(call, dim) : linear_or_cubic(call, dim), input->dtype);
}

OPERATOR(_interpolate, INTERNAL,
         "Tensor input, Dim dim, Int size, Number spacing, {nearest|nearest_exact|linear|cubic} mode, "
         "Bool align_corners",
         "Resizes one dimension, with outputs `spacing` inputs apart.", .composite = interpolate_composite,
         .split = split_along_dims);
