// Reverses dimensions.
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

// Each block is the reverse of the one as far from the other end, so one list of positions serves them all.
static Tensor *flipped(Tensor *input, int dim) {
  Tensor *result = tensor_empty(shape_of(input), input->dtype, input->device);
  int64_t size = input->shape[dim], length = block_length(size) < size ? block_length(size) : size;
  Tensor *countdown = OP(arange, length, 1, -1, DTYPE_INT64, input->device);
  for (int64_t first = 0; first < size; first += length) {
    Tensor *to = block_of(result, dim, first, length);
    int64_t count = to->shape[dim];
    Tensor *from = block_of(input, dim, size - first - count, count);
    Tensor *positions = expand_positions(block_of(countdown, 0, length - count, count), to, dim);
    backend_for(input->device)->gather(&to->array, &from->array, &positions->array, dim);
  }
  return result;
}

static Tensor *flip_forward(Call *call) {
  Tensor *input = call->args[0].tensor, *result = input;
  DimSet set = dim_set(ints_of(call->args[1]), input->ndim);
  size_t mark = pool_mark();
  for (int d = 0; d < input->ndim && input->numel; d++) {
    if (has_dim(set, d)) {
      result = retain(flipped(result, d));
      pool_drain(mark);
      pool_adopt(result);
    }
  }
  return result == input ? OP(clone, input) : result;
}

static void flip_backward(const Backward *back) { GIVE(back, 0, OP(flip, back->grad, back->args[1])); }

OPERATOR(flip, DDP_AS_METHOD, "Tensor input, Dims... dims", "A copy with these dimensions reversed.",
         .forward = flip_forward, .backward = flip_backward, .split = split_along_dims);
