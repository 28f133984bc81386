// Operators that read and write at positions held in a tensor.
#include "ops/index/indexing.h"

#include "core/deferral.h"
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "dispatch/view_tracking.h"
#include "ops/index/positions.h"
#include "ops/index/split_indexing.h"
#include "ops/pointwise/in_place.h"

// _gather and _scatter trust their positions, which are int64 and match the other tensors in every other dimension.

static Tensor *gather_forward(Call *call) {
  Tensor *input = call->args[0].tensor, *positions = call->args[2].tensor;
  Tensor *result = tensor_empty(shape_of(positions), input->dtype, input->device);
  if (result->numel && input->numel) {
    backend_for(input->device)->gather(&result->array, &input->array, &positions->array, (int)call->args[1].integer);
  }
  save(call, 0, positions);
  return result;
}

static void gather_backward(const Backward *back) {
  Tensor *zeros = broadcast_window(new_zeros(NO_INTS, back->grad->dtype, back->grad->device), input_shape(back, 0));
  GIVE(back, 0, OP(_scatter, zeros, back->args[1], saved(back, 0), back->grad, YES));
}

OPERATOR(_gather, INTERNAL, "Tensor input, Dim dim, Tensor positions", "gather, unchecked.", .forward = gather_forward,
         .backward = gather_backward);

void run_scatter(Tensor *output, int dim, const Tensor *positions, const Tensor *source, ScatterMode mode) {
  if (output->numel && source->numel) {
    backend_for(output->device)->scatter(&output->array, &source->array, &positions->array, dim, mode);
  }
}

static Tensor *scatter_forward(Call *call) {
  Tensor *positions = call->args[2].tensor, *result = OP(_contiguous, call->args[0]);
  run_scatter(result, (int)call->args[1].integer, positions, ARG(3),
              call->args[4].integer ? SCATTER_ADD : SCATTER_ASSIGN);
  save(call, 0, positions);
  return result;
}

static void scatter_backward(const Backward *back) {
  Tensor *grad = back->grad, *positions = saved(back, 0);
  if (back->args[4].integer) {
    GIVE(back, 0, grad);
  } else if (needs(back, 0)) {
    Tensor *zeros = broadcast_window(new_zeros(NO_INTS, grad->dtype, grad->device), shape_of(positions));
    GIVE(back, 0, OP(_scatter, grad, back->args[1], positions, zeros, NO));
  }
  GIVE(back, 3, OP(_gather, grad, back->args[1], positions));
}

OPERATOR(_scatter, INTERNAL, "Tensor input, Dim dim, Tensor positions, Tensor source, Bool accumulate",
         "A copy of input with source assigned or added at the positions, unchecked.", .forward = scatter_forward,
         .backward = scatter_backward);

static Tensor *at_least_1d(Tensor *tensor) { return tensor->ndim ? tensor : OP(unsqueeze, tensor, 0); }

static Tensor *checked_positions(Tensor *index, const Tensor *input, int dim) {
  REQUIRE(input->shape[dim] || !index->numel, "dimension %d of shape %s has nothing to index", dim + 1,
          ints_text(shape_of(input)));
  return checked_indices(index, (IndexRange){.limit = input->shape[dim]}, "index", "positions");
}

// Cuts every dimension but `skipped` down to the index's size.
static Tensor *cut_to(Tensor *tensor, const Tensor *index, int skipped, const char *argument) {
  bool fits = tensor->ndim == index->ndim;
  for (int d = 0; d < index->ndim && fits; d++) {
    fits = d == skipped || index->shape[d] <= tensor->shape[d];
  }
  REQUIRE(fits, "index has shape %s, which does not fit within %s of shape %s", ints_text(shape_of(index)), argument,
          ints_text(shape_of(tensor)));
  for (int d = 0; d < index->ndim; d++) {
    tensor = d == skipped || tensor->shape[d] == index->shape[d] ? tensor : OP(narrow, tensor, d, 0, index->shape[d]);
  }
  return tensor;
}

static Tensor *gather_composite(Call *call) {
  Tensor *input = at_least_1d(call->args[0].tensor), *index = at_least_1d(call->args[2].tensor);
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  if (!index->numel) {
    return OP(_reshape_copy, OP(narrow, input, dim, 0, 0), shape_of(index));
  }
  Tensor *result = OP(_gather, cut_to(input, index, dim, "input"), dim, checked_positions(index, input, dim));
  return call->args[2].tensor->ndim ? result : OP(squeeze, result);
}

OPERATOR(gather, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index",
         "result[i][j] = input[i][index[i][j]], for dim 2.", .composite = gather_composite, .split = split_gather);

// Called for an in-place form, it changes the input, and costs only what it writes.
static Tensor *written(const Call *call, Tensor *input, int dim, Tensor *positions, Tensor *source, bool accumulate) {
  if (!(call->op->flags & OP_IN_PLACE)) {
    return OP(_scatter, input, dim, positions, source, accumulate);
  }
  view_check_change(ARG(0));
  tensor_begin_change(ARG(0));
  storage_fill_readers(input->storage);
  run_scatter(input, dim, positions, source, accumulate ? SCATTER_ADD : SCATTER_ASSIGN);
  return input;
}

static Tensor *assigned(const Call *call, Tensor *input, int dim, Tensor *positions, Tensor *source) {
  return written(call, input, dim, positions, source, false);
}

static Tensor *added(const Call *call, Tensor *input, int dim, Tensor *positions, Tensor *source) {
  return written(call, input, dim, positions, source, true);
}

Tensor *scatter_with(const Call *call, ScatterWriter *write) {
  Tensor *input = at_least_1d(call->args[0].tensor), *index = at_least_1d(call->args[2].tensor);
  Tensor *source = call->args[3].tensor;
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  if (source->is_number) {
    require_representable(source, input->dtype, "src");
    source = OP(expand, OP(_convert, source, input->dtype, input->device), shape_of(index));
  }
  require_dtype(source, input->dtype, "src");
  source = cut_to(at_least_1d(source), index, -1, "src");
  Tensor *part = cut_to(input, index, dim, "input");
  Tensor *result = write(call, part, dim, checked_positions(index, input, dim), source);
  if (part != input && !(call->op->flags & OP_IN_PLACE)) {
    Tensor *whole = OP(_contiguous, input);
    result = OP(_as_strided_scatter, whole, result, shape_of(whole), strides_of(whole), shape_of(part),
                strides_of(whole), 0);
  }
  return call->args[0].tensor->ndim ? result : OP(squeeze, result);
}

static Tensor *scatter_composite(Call *call) { return scatter_with(call, assigned); }
static Tensor *scatter_add_composite(Call *call) { return scatter_with(call, added); }

OPERATOR(scatter, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, Operand src",
         "A copy with result[i][index[i][j]] = src[i][j], for dim 2.", .flags = OP_AUTOCAST_WIDEST,
         .composite = scatter_composite, .split = split_scatter);
OPERATOR(scatter_add, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, Operand src",
         "A copy with src[i][j] added to result[i][index[i][j]], for dim 2.", .flags = OP_AUTOCAST_WIDEST,
         .composite = scatter_add_composite, .split = split_scatter);

static Tensor *checked_list(Tensor *index, const Tensor *input, int dim) {
  REQUIRE(index->ndim <= 1, "index must be a list, but has shape %s", ints_text(shape_of(index)));
  REQUIRE(index->device == input->device || index->device == DEVICE_CPU,
          "input is on %s, but index is on %s; move one of them with :to(device)", device_name(input->device),
          device_name(index->device));
  return expand_positions(on_device(checked_positions(index, input, dim), input->device), input, dim);
}

static Tensor *index_select_composite(Call *call) {
  Tensor *input = at_least_1d(call->args[0].tensor);
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  Tensor *result = OP(_gather, input, dim, checked_list(call->args[2].tensor, input, dim));
  return call->args[0].tensor->ndim ? result : OP(reshape, result, NO_INTS);
}

OPERATOR(index_select, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index", "The listed positions of a dimension.",
         .flags = OP_ANY_DEVICES, .composite = index_select_composite, .split = split_index_select);

static Tensor *index_written(const Call *call, Tensor *index, Tensor *source, bool accumulate) {
  Tensor *input = at_least_1d(ARG(0));
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  Tensor *positions = checked_list(index, input, dim);
  require_representable(source, input->dtype, "the value");
  Tensor *result =
      written(call, input, dim, positions, OP(expand, OP(to, source, input), shape_of(positions)), accumulate);
  return ARG(0)->ndim ? result : OP(squeeze, result);
}

static Tensor *index_copy_composite(Call *call) { return index_written(call, ARG(2), ARG(3), false); }

static Tensor *index_add_composite(Call *call) {
  REQUIRE(!ARG(4) || ARG(4)->is_number, "alpha must be a number");
  return index_written(call, ARG(2), ARG(4) ? OP(mul, OP(to, ARG(3), ARG(0)), ARG(4)) : ARG(3), true);
}

OPERATOR(index_copy, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, Operand source",
         "A copy with source at the listed positions of a dimension.", .flags = OP_ANY_DEVICES | OP_AUTOCAST_WIDEST,
         .composite = index_copy_composite, .split = split_index_write);
OPERATOR(index_add, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, Operand source, Operand? alpha",
         "A copy with source, times alpha, added at the listed positions of a dimension.",
         .flags = OP_ANY_DEVICES | OP_AUTOCAST_WIDEST, .composite = index_add_composite, .split = split_index_write);

static Tensor *from_start_forward(Call *call) {
  Tensor *index = ARG(0);
  int64_t size = call->args[1].integer;
  bool has_positions = (index->dtype == DTYPE_INT64 || index->dtype == DTYPE_INT32) && index->numel;
  if (!has_positions || (index->device == DEVICE_CPU && read_number(OP(amin, index)) >= 0)) {
    return tensor_alias(index);
  }
  index = as_dtype(index, DTYPE_INT64);
  return OP(where, OP(logical_and, OP(lt, index, 0), OP(ge, index, -size)), OP(add, index, size + 1), index);
}

OPERATOR(_from_start, INTERNAL, "Tensor index, Int size", "Turns positions that count from the end into ones from 1.",
         .forward = from_start_forward, .split = split_like_input);

static Tensor *index_fill_composite(Call *call) {
  Tensor *input = ARG(0), *value = ARG(3);
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  int64_t sizes[MAX_DIMS] = {input->ndim ? seen_shape(input).at[dim] : 1, 1, 1, 1, 1, 1, 1, 1};
  Tensor *index = OP(_from_start, ARG(2), sizes[0]);
  require_ndim(value, 0, "value");
  if (call->op->flags & OP_IN_PLACE) {
    return index_written(call, index, value, false);
  }
  // Through a mask, a position that is listed twice gives the value one gradient.
  require_representable(value, input->dtype, "value");
  Tensor *mask = OP(index_copy, new_zeros((Ints){sizes, input->ndim - dim}, DTYPE_BOOL, input->device), 0, index, 1);
  return OP(where, mask, OP(to, value, input), input);
}

OPERATOR(index_fill, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, Operand value",
         "A copy with one value at the listed positions of a dimension.", .flags = OP_ANY_DEVICES,
         .composite = index_fill_composite, .split = split_decomposes);

// ---- In place ----

// The kernel writes to the input itself unless backward, other ranks or the other arguments need its old values.
static Tensor *in_place_composite(Call *call) {
  const Operator *ordinary = call->op->data;
  bool is_direct = !call->recording && !is_split(ARG(0));
  for (int arg = 2; arg <= 3; arg++) {
    is_direct &= ARG(arg)->storage != ARG(0)->storage && !is_split(ARG(arg));
  }
  if (!is_direct) {
    return through_ordinary(call, ordinary);
  }
  ordinary->composite(call);
  return ARG(0);
}

#define IN_PLACE_OPERATOR(id, ordinary, last_parameters, more_flags) \
  OPERATOR(id, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, " last_parameters, #ordinary ", in place.", \
           .flags = OP_IN_PLACE | (more_flags), .composite = in_place_composite, .data = &op_##ordinary, \
           .split = split_decomposes)

IN_PLACE_OPERATOR(scatter_, scatter, "Operand src", 0);
IN_PLACE_OPERATOR(scatter_add_, scatter_add, "Operand src", 0);
IN_PLACE_OPERATOR(index_copy_, index_copy, "Operand source", OP_ANY_DEVICES);
IN_PLACE_OPERATOR(index_add_, index_add, "Operand source, Operand? alpha", OP_ANY_DEVICES);
IN_PLACE_OPERATOR(index_fill_, index_fill, "Operand value", OP_ANY_DEVICES);
