#include "ops/reduce/sorting.h"

#include <inttypes.h>

#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

Tensor *ranked_positions(Tensor *input, int dim, bool descending, int64_t first, int64_t count) {
  int64_t sizes[MAX_DIMS];
  Ints shape = input->ndim ? resized_shape(shape_of(input), dim, count, sizes) : NO_INTS;
  Tensor *positions = tensor_empty(shape, DTYPE_INT64, input->device);
  size_t mark = pool_mark();
  if (positions->numel) {
    backend_for(input->device)->sort(&(Sort){&positions->array, &input->array, dim, descending, first});
  }
  pool_drain(mark); // The scratch memory.
  return positions;
}

Tensor *top_positions(Tensor *input, int64_t count, int dim, bool largest) {
  // A NaN wins argmin too, though it sorts as the largest.
  return count == 1 && largest && input->ndim && input->numel ? OP(argmax, input, dim, YES)
                                                              : ranked_positions(input, dim, largest, 0, count);
}

Tensor *values_and_positions(Call *call, int dim, Tensor *positions, bool keepdim) {
  Tensor *values = ARG(0)->ndim ? OP(_gather, ARG(0), dim, positions) : OP(clone, ARG(0));
  add_result(call, VALUE(keepdim ? positions : OP(squeeze, positions, dim)));
  return keepdim ? values : OP(squeeze, values, dim);
}

static Tensor *sorted_positions_forward(Call *call) {
  int dim = wrap_dim(call->args[1].integer, ARG(0)->ndim);
  return ranked_positions(ARG(0), dim, call->args[2].integer, 0, length_along(ARG(0), dim));
}

#define SORT_SIGNATURE "Tensor input, Dim dim = -1, Bool descending = false, Bool stable = false"

OPERATOR(argsort, DDP_AS_METHOD, SORT_SIGNATURE, "The positions, from 1, that sort a dimension. It is always stable.",
         .forward = sorted_positions_forward, .split = split_along_dims);

static Tensor *sort_composite(Call *call) {
  int dim = wrap_dim(call->args[1].integer, call->args[0].tensor->ndim);
  return values_and_positions(call, dim, OP(argsort, call->args[0], dim, call->args[2]), true);
}

OPERATOR(sort, DDP_AS_METHOD, SORT_SIGNATURE,
         "The values in order, and their positions. Equal values keep their order, and NaN is the largest.",
         .composite = sort_composite, .split = split_along_dims);

static Tensor *topk_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  int dim = wrap_dim(call->args[2].integer, input->ndim);
  int64_t count = call->args[1].integer, size = length_along(input, dim);
  REQUIRE(count >= 0 && count <= size, "k is %" PRId64 ", but dimension %d of shape %s has %" PRId64 " values", count,
          dim + 1, ints_text(shape_of(input)), size);
  return values_and_positions(call, dim, top_positions(input, count, dim, call->args[3].integer), true);
}

OPERATOR(topk, DDP_AS_METHOD, "Tensor input, Int k, Dim dim = -1, Bool largest = true, Bool sorted = true",
         "The k largest or smallest values along a dimension, in order, and their positions.",
         .composite = topk_composite, .split = split_along_dims);
