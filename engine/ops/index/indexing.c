// Operators that read and write at positions held in a tensor.
#include "dispatch/checks.h"
#include "ops/index/positions.h"
#include "ops/index/split_indexing.h"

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

static Tensor *scatter_forward(Call *call) {
  Tensor *positions = call->args[2].tensor, *source = call->args[3].tensor;
  Tensor *result = OP(_contiguous, call->args[0]);
  if (result->numel && source->numel) {
    backend_for(result->device)
        ->scatter(&result->array, &source->array, &positions->array, (int)call->args[1].integer, call->args[4].integer);
  }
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

static Tensor *scattered(Call *call, bool accumulate) {
  Tensor *input = at_least_1d(call->args[0].tensor), *index = at_least_1d(call->args[2].tensor);
  Tensor *source = call->args[3].tensor;
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  if (source->is_number) {
    source = OP(expand, OP(_convert, source, input->dtype, input->device), shape_of(index));
  }
  require_dtype(source, input->dtype, "src");
  source = cut_to(at_least_1d(source), index, -1, "src");
  Tensor *part = cut_to(input, index, dim, "input");
  Tensor *result = OP(_scatter, part, dim, checked_positions(index, input, dim), source, accumulate);
  if (part != input) {
    Tensor *whole = OP(_contiguous, input);
    result = OP(_as_strided_scatter, whole, result, shape_of(whole), strides_of(whole), shape_of(part),
                strides_of(whole), 0);
  }
  return call->args[0].tensor->ndim ? result : OP(squeeze, result);
}

static Tensor *scatter_composite(Call *call) { return scattered(call, false); }
static Tensor *scatter_add_composite(Call *call) { return scattered(call, true); }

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

static Tensor *index_written(Call *call, bool accumulate) {
  Tensor *input = call->args[0].tensor, *source = call->args[3].tensor;
  REQUIRE(input->ndim > 0, "input is a scalar, and has no dimension to index");
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  Tensor *positions = checked_list(call->args[2].tensor, input, dim);
  return OP(_scatter, input, dim, positions, OP(expand, OP(to, source, input), shape_of(positions)), accumulate);
}

static Tensor *index_copy_composite(Call *call) { return index_written(call, false); }
static Tensor *index_add_composite(Call *call) { return index_written(call, true); }

OPERATOR(index_copy, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, Operand source",
         "A copy with source at the listed positions of a dimension.", .flags = OP_ANY_DEVICES | OP_AUTOCAST_WIDEST,
         .composite = index_copy_composite, .split = split_index_write);
OPERATOR(index_add, DDP_AS_METHOD, "Tensor input, Dim dim, Tensor index, Operand source",
         "A copy with source added at the listed positions of a dimension.",
         .flags = OP_ANY_DEVICES | OP_AUTOCAST_WIDEST, .composite = index_add_composite, .split = split_index_write);
