// Padding. The result is written in one pass, and then its borders from its own interior.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

enum { INPUT, AMOUNTS, MODE, FILLER, IS_TRANSPOSED };
enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };
enum { BEFORE, AFTER };

#define PAD_MODE "{constant|reflect|replicate|circular} mode"

static int64_t amount_of(const Value *args, int ndim, int dim, int side) {
  int place = 2 * (ndim - 1 - dim) + side;
  return place < args[AMOUNTS].count ? args[AMOUNTS].integers[place] : 0;
}

// ---- The primitive, for amounts that are not negative ----

// What is added to one side of a dimension.
typedef struct Border {
  int dim, side;
  int64_t length;
} Border;

static Tensor *border_of(const Tensor *padded, Border border) {
  return block_of(padded, border.dim, border.side == BEFORE ? 0 : padded->shape[border.dim] - border.length,
                  border.length);
}

// The positions, from 1, that a border repeats of a dimension of `size`.
typedef struct Sources {
  int64_t first, step;
} Sources;

static Sources sources_of(Border border, int64_t size, int64_t mode) {
  const int64_t firsts[][2] = {
      [REFLECT] = {border.length + 1, size - 1}, [REPLICATE] = {1, size}, [CIRCULAR] = {size - border.length + 1, 1}};
  return (Sources){firsts[mode][border.side], mode == REFLECT ? -1 : mode == CIRCULAR};
}

static const Array *positions_for(const Tensor *slab, Border border, Sources sources) {
  Tensor *positions = tensor_empty(INTS(border.length), DTYPE_INT64, slab->device);
  backend_for(slab->device)->arange(&positions->array, (double)sources.first, (double)sources.step);
  return &expand_positions(positions, slab, border.dim)->array;
}

static void write_border(Tensor *slab, const Tensor *interior, Border border, int64_t mode) {
  // Up to this length, a copy for each position is faster than the short rows of a gather.
  enum { SHORT_BORDER = 4 };
  Sources sources = sources_of(border, interior->shape[border.dim], mode);
  if (border.length > SHORT_BORDER) {
    backend_for(slab->device)->gather(&slab->array, &interior->array, positions_for(slab, border, sources), border.dim);
    return;
  }
  for (int64_t i = 0; i < border.length; i++) {
    run_copy(block_of(slab, border.dim, i, 1), block_of(interior, border.dim, sources.first - 1 + i * sources.step, 1));
  }
}

// Writes the dimensions from `dim` on.
static void write_padded(Tensor *padded, Tensor *input, const Value *args, int dim) {
  if (dim == input->ndim) {
    run_copy(padded, input);
    return;
  }
  Tensor *interior = block_of(padded, dim, amount_of(args, input->ndim, dim, BEFORE), input->shape[dim]);
  write_padded(interior, input, args, dim + 1);
  for (int side = BEFORE; side <= AFTER; side++) {
    Border border = {dim, side, amount_of(args, input->ndim, dim, side)};
    Tensor *slab = border_of(padded, border);
    if (slab->numel && args[MODE].integer == CONSTANT) {
      run_fill(slab, args[FILLER].number);
    } else if (slab->numel) {
      write_border(slab, interior, border, args[MODE].integer);
    }
  }
}

// Does the work if the input is laid out as the result is.
static bool pad_rows(Tensor *result, const Tensor *input, const Value *args, bool has_channels_last) {
  const Backend *backend = backend_for(result->device);
  if (!backend->pad_rows || !input->numel || result->numel == input->numel ||
      !(has_channels_last || tensor_is_contiguous(input))) {
    return false;
  }
  int64_t bytes = dtype_size(input->dtype);
  RowPadding padding = {.output = result->data, .input = input->data, .blocks = 1, .filler_bytes = bytes};
  int64_t input_bytes = input->numel * bytes, output_bytes = result->numel * bytes;
  for (int place = 0; place < input->ndim && input_bytes != output_bytes; place++) {
    int d = !has_channels_last || place == 0 ? place : place == input->ndim - 1 ? 1 : place + 1;
    input_bytes /= input->shape[d];
    output_bytes /= result->shape[d];
    if (!padding.ndim && input->shape[d] == result->shape[d]) {
      padding.blocks *= input->shape[d];
      continue;
    }
    PaddedDim *dim = &padding.dims[padding.ndim++];
    *dim = (PaddedDim){.size = input->shape[d], .input_bytes = input_bytes, .output_bytes = output_bytes};
    for (int side = BEFORE; side <= AFTER; side++) {
      Border border = {d, side, amount_of(args, input->ndim, d, side)};
      Sources sources = sources_of(border, dim->size, args[MODE].integer);
      dim->borders[side] = (PadBorder){border.length, sources.first - 1, sources.step};
    }
  }
  if (args[MODE].integer == CONSTANT) {
    Tensor *filler = tensor_empty(INTS(1), input->dtype, input->device);
    run_fill(filler, args[FILLER].number);
    padding.filler = filler->data;
  }
  backend->pad_rows(&padding);
  return true;
}

// The transpose: each border is added to what it repeats.
static void write_unpadded(Tensor *result, Tensor *padded, const Value *args, int dim) {
  if (dim == result->ndim) {
    run_copy(result, padded);
    return;
  }
  write_unpadded(result, block_of(padded, dim, amount_of(args, result->ndim, dim, BEFORE), result->shape[dim]), args,
                 dim + 1);
  for (int side = BEFORE; side <= AFTER; side++) {
    Border border = {dim, side, amount_of(args, result->ndim, dim, side)};
    if (border.length > 0) {
      int64_t room[MAX_DIMS];
      Tensor *slab = tensor_empty_ordered(resized_shape(shape_of(result), dim, border.length, room), result->dtype,
                                          result->device, result);
      write_unpadded(slab, border_of(padded, border), args, dim + 1);
      backend_for(slab->device)
          ->scatter(&result->array, &slab->array,
                    positions_for(slab, border, sources_of(border, result->shape[dim], args[MODE].integer)), dim, true);
    }
  }
}

static Tensor *pad_forward(Call *call) {
  const Value *args = call->args;
  Tensor *input = ARG(INPUT);
  bool is_transposed = args[IS_TRANSPOSED].integer;
  int64_t sizes[MAX_DIMS];
  for (int d = 0; d < input->ndim; d++) {
    int64_t added = amount_of(args, input->ndim, d, BEFORE) + amount_of(args, input->ndim, d, AFTER);
    sizes[d] = input->shape[d] + (is_transposed ? -added : added);
  }
  bool has_channels_last = tensor_is_channels_last(input) && !tensor_is_contiguous(input);
  Tensor *result = (has_channels_last ? tensor_empty_channels_last : tensor_empty)((Ints){sizes, input->ndim},
                                                                                   input->dtype, call->device);
  if (result->numel && (is_transposed || !pad_rows(result, input, args, has_channels_last))) {
    (is_transposed ? write_unpadded : write_padded)(result, input, args, 0);
  }
  return result;
}

// Cuts off the amounts that have this sign.
static Tensor *cropped(Tensor *tensor, const Value *args, int sign) {
  for (int d = 0; d < tensor->ndim; d++) {
    int64_t before = sign * amount_of(args, tensor->ndim, d, BEFORE),
            after = sign * amount_of(args, tensor->ndim, d, AFTER);
    before = before > 0 ? before : 0;
    int64_t length = tensor->shape[d] - before - (after > 0 ? after : 0);
    tensor = length < tensor->shape[d] ? OP(narrow, tensor, d, before, length) : tensor;
  }
  return tensor;
}

static void pad_backward(const Backward *back) {
  const Value *args = back->args;
  GIVE(back, INPUT,
       args[MODE].integer == CONSTANT
           ? cropped(back->grad, args, 1)
           : OP(_pad, back->grad, args[AMOUNTS], args[MODE], 0, (bool)!args[IS_TRANSPOSED].integer));
}

OPERATOR(_pad, INTERNAL, "Tensor input, Ints amounts, " PAD_MODE ", Number value, Bool is_transposed = false",
         "pad by amounts that are not negative, or its transpose; unchecked.", .forward = pad_forward,
         .backward = pad_backward);

// ---- What users call ----

static void check_amounts(const Call *call, int dim) {
  const Tensor *input = ARG(INPUT);
  const int64_t most = (int64_t)1 << 58;
  int64_t before = amount_of(call->args, input->ndim, dim, BEFORE),
          after = amount_of(call->args, input->ndim, dim, AFTER);
  int64_t size = input->shape[dim], mode = call->args[MODE].integer, repeatable = mode == REFLECT ? size - 1 : size;
  REQUIRE(before > -most && before < most && after > -most && after < most &&
              (before < 0 ? -before : 0) + (after < 0 ? -after : 0) <= size,
          "padding of %" PRId64 " and %" PRId64 " does not fit dimension %d of shape %s", before, after, dim + 1,
          ints_text(shape_of(input)));
  REQUIRE(mode == CONSTANT || (!before && !after) ||
              (size > 0 && (mode == REPLICATE || (before <= repeatable && after <= repeatable))),
          "padding of %" PRId64 " and %" PRId64 " is too much for dimension %d of shape %s", before, after, dim + 1,
          ints_text(shape_of(input)));
}

static Tensor *pad_composite(Call *call) {
  const Value *args = call->args;
  Tensor *input = ARG(INPUT);
  Ints amounts = ints_of(args[AMOUNTS]);
  REQUIRE(amounts.count % 2 == 0 && amounts.count <= 2 * input->ndim,
          "pad must hold a pair for each of the last dimensions of shape %s, not %s", ints_text(shape_of(input)),
          ints_text(amounts));
  for (int d = 0; d < input->ndim; d++) {
    check_amounts(call, d);
  }
  int64_t positive[2 * MAX_DIMS];
  for (int i = 0; i < amounts.count; i++) {
    positive[i] = amounts.at[i] > 0 ? amounts.at[i] : 0;
  }
  Ints added = {positive, amounts.count};
  if (args[MODE].integer == CONSTANT || ints_equal(added, amounts)) {
    return OP(_pad, cropped(input, args, -1), added, args[MODE], args[FILLER].number);
  }
  // One side may repeat what the other cuts off.
  return OP(_contiguous, cropped(OP(_pad, input, added, args[MODE], 0), args, -1));
}

static bool split_pad(Call *call) {
  DimSet padded = 0;
  for (int d = 0, ndim = ARG(INPUT)->ndim; d < ndim; d++) {
    padded |= amount_of(call->args, ndim, d, BEFORE) || amount_of(call->args, ndim, d, AFTER) ? 1U << d : 0;
  }
  return split_rows(call, padded);
}

OPERATOR(pad, DDP_AS_FUNCTIONAL, "Tensor input, Ints pad, " PAD_MODE " = constant, Number? value",
         "Pads the last dimensions by pairs of amounts, the last dimension's first.", .composite = pad_composite,
         .split = split_pad);
