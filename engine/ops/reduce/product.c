// The product of elements.
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/reduce/reductions.h"
#include "ops/reduce/split_reductions.h"

enum { INPUT, DIM, KEEPDIM, DTYPE };

static Tensor *prod_forward(Call *call) {
  Tensor *input = ARG(INPUT);
  DType dtype = total_dtype(input, call->args[DTYPE]);
  Tensor *result = reduce(REDUCE_PRODUCT, dtype < input->dtype ? as_dtype(input, dtype) : input,
                          one_dim_or_all(call->args[DIM], input->ndim), call->args[KEEPDIM].integer, dtype, 1);
  save(call, 0, input);
  save(call, 1, result);
  return result;
}

// For each element, the product of all before it along `dim`, or of all after it.
static Tensor *product_beside(Tensor *input, int dim, bool is_after) {
  int64_t size = input->shape[dim];
  size_t mark = pool_mark();
  Tensor *running = OP(_cumprod, OP(narrow, input, dim, (int)is_after, size - 1), dim, is_after);
  Tensor *shifted = retain(OP(_narrow_backward, running, dim, (int)!is_after, size, 1));
  pool_drain(mark);
  return pool_adopt(shifted);
}

// Dividing the product by an element is quicker, but needs a look at the values, which would hold a GPU up.
static bool can_divide(Tensor *result) {
  return result->device == DEVICE_CPU && !modes.grad_enabled && result->dtype >= DTYPE_FLOAT32 &&
         read_number(OP(all, OP(isfinite, OP(add, result, OP(div, 1, result))))) != 0;
}

static void prod_backward(const Backward *back) {
  Tensor *input = widened(saved(back, 0)), *result = saved(back, 1);
  Value dim = back->args[DIM];
  int64_t sizes[MAX_DIMS];
  Ints kept = reduced_shape(shape_of(input), one_dim_or_all(dim, input->ndim), true, sizes);
  Tensor *grad = OP(reshape, back->grad, kept);
  if (input->ndim == 0) {
    GIVE(back, INPUT, grad);
  } else if (input->numel == 0) {
    GIVE(back, INPUT, OP(mul, input, grad)); // An empty share's gradient must depend on what the others' do.
  } else if (can_divide(result)) {
    GIVE(back, INPUT, OP(div, OP(mul, grad, OP(reshape, result, kept)), input));
  } else {
    Tensor *line = is_given(dim) ? input : OP(flatten, input);
    int along = is_given(dim) ? wrap_dim(dim.integer, input->ndim) : 0;
    Tensor *others = OP(mul, product_beside(line, along, false), product_beside(line, along, true));
    GIVE(back, INPUT, OP(mul, OP(reshape, others, shape_of(input)), grad));
  }
}

OPERATOR(prod, DDP_AS_METHOD, "Tensor input, Dim? dim, Bool keepdim = false, DType? dtype",
         "The product over one dimension, or over all. Integers give int64.", .flags = OP_AUTOCAST_FLOAT32,
         .forward = prod_forward, .backward = prod_backward, .split = split_prod);
