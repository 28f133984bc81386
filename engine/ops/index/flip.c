// Reverses dimensions.
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

// A copy of a window that starts at the far end. Its strides are negative, so it must not leave this function.
static Tensor *flip_forward(Call *call) {
  Tensor *input = call->args[0].tensor, *result = tensor_empty(shape_of(input), input->dtype, input->device);
  DimSet set = dim_set(ints_of(call->args[1]), input->ndim);
  int64_t strides[MAX_DIMS], offset = 0;
  for (int d = 0; d < input->ndim && input->numel; d++) {
    strides[d] = has_dim(set, d) ? -input->stride[d] : input->stride[d];
    offset += has_dim(set, d) ? (input->shape[d] - 1) * input->stride[d] : 0;
  }
  if (input->numel) {
    run_copy(result, tensor_window(input, shape_of(input), (Ints){strides, input->ndim}, offset));
  }
  return result;
}

static void flip_backward(const Backward *back) { GIVE(back, 0, OP(flip, back->grad, back->args[1])); }

OPERATOR(flip, DDP_AS_METHOD, "Tensor input, Dims... dims", "A copy with these dimensions reversed.",
         .forward = flip_forward, .backward = flip_backward, .split = split_along_dims);
