// softmax and log_softmax.
#include "backend/softmax.h"

#include <float.h>

#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

enum { INPUT, DIM, IS_LOG };

// A contiguous tensor as (outer, length, inner).
static const Array *around_dim(const Tensor *tensor, int dim) {
  int64_t length = tensor->ndim ? tensor->shape[dim] : 1, inner = 1;
  for (int d = dim + 1; d < tensor->ndim; d++) {
    inner *= tensor->shape[d];
  }
  return &tensor_window(tensor, INTS(tensor->numel / (length * inner), length, inner), INTS(length * inner, inner, 1),
                        0)
              ->array;
}

static Tensor *softmax_forward(Call *call) {
  Tensor *input = as_contiguous(call->args[INPUT].tensor);
  Tensor *output = tensor_empty(shape_of(input), input->dtype, input->device);
  int dim = wrap_dim(call->args[DIM].integer, input->ndim);
  if (input->numel) {
    backend_for(call->device)
        ->softmax->forward(around_dim(output, dim), around_dim(input, dim), call->args[IS_LOG].integer);
  }
  save(call, 0, output);
  return output;
}

static Tensor *reference_gradient(Tensor *grad, Tensor *output, int dim, bool is_log) {
  if (is_log) {
    return OP(sub, grad, OP(mul, OP(exp, output), OP(sum, grad, INTS(dim), YES)));
  }
  return OP(mul, output, OP(sub, grad, OP(sum, OP(mul, grad, output), INTS(dim), YES)));
}

static void softmax_backward(const Backward *back) {
  Tensor *output = saved(back, 0);
  int dim = wrap_dim(back->args[DIM].integer, output->ndim);
  bool is_log = back->args[IS_LOG].integer;
  if (modes.grad_enabled || !output->numel) {
    GIVE(back, INPUT, reference_gradient(back->grad, output, dim, is_log));
    return;
  }
  Tensor *input_grad = tensor_empty(shape_of(output), output->dtype, output->device);
  backend_for(output->device)
      ->softmax->backward(around_dim(input_grad, dim), around_dim(as_contiguous(back->grad), dim),
                          around_dim(output, dim), is_log);
  GIVE(back, INPUT, input_grad);
}

// A primitive, since a fused operator would keep its input alive, and the gradient needs only the output.
OPERATOR(_softmax, INTERNAL, "Tensor input, Dim dim, Bool is_log", "softmax or its logarithm, by a kernel.",
         .forward = softmax_forward, .backward = softmax_backward);

static Tensor *softmax_reference(Tensor *input, int dim, bool is_log) {
  Tensor *wide = OP(to, input, dtype_for_arithmetic(input->dtype));
  Tensor *logits = input->numel ? OP(sub, wide, OP(amax, OP(detach, wide), INTS(dim), YES)) : wide;
  Tensor *weights = OP(exp, logits), *total = OP(sum, weights, INTS(dim), YES);
  return OP(to, is_log ? OP(sub, logits, OP(log, total)) : OP(div, weights, total), input->dtype);
}

static Tensor *either_softmax(const Call *call, bool is_log) {
  Value dtype = call->args[2];
  Tensor *input = is_given(dtype) ? OP(to, call->args[INPUT], dtype) : call->args[INPUT].tensor;
  require_real(input, "input");
  int dim = wrap_dim(call->args[DIM].integer, input->ndim);
  return backend_for(call->device)->softmax ? OP(_softmax, input, dim, is_log) : softmax_reference(input, dim, is_log);
}

static Tensor *softmax_composite(Call *call) { return either_softmax(call, false); }
static Tensor *log_softmax_composite(Call *call) { return either_softmax(call, true); }

OPERATOR(softmax, DDP_AS_METHOD | DDP_AS_FUNCTIONAL, "Tensor input, Dim dim, DType? dtype",
         "exp(x) / sum(exp(x)) along a dimension.", .flags = OP_AUTOCAST_FLOAT32, .composite = softmax_composite,
         .split = split_along_dims);
OPERATOR(log_softmax, DDP_AS_METHOD | DDP_AS_FUNCTIONAL, "Tensor input, Dim dim, DType? dtype",
         "The logarithm of softmax, computed stably.", .flags = OP_AUTOCAST_FLOAT32, .composite = log_softmax_composite,
         .split = split_along_dims);

static Tensor *softmin_composite(Call *call) {
  Tensor *input = is_given(call->args[2]) ? OP(to, ARG(0), call->args[2]) : ARG(0);
  require_real(input, "input");
  return OP(softmax, OP(neg, input), call->args[1]);
}

OPERATOR(softmin, DDP_AS_FUNCTIONAL, "Tensor input, Dim dim, DType? dtype", "softmax of -x.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = softmin_composite, .split = split_along_dims);

static Tensor *gumbel_softmax_composite(Call *call) {
  Value tau = call->args[1], dim = call->args[3];
  require_real(ARG(0), "logits");
  REQUIRE(tau.number > 0, "tau must be positive, not %g", tau.number);
  Tensor *logits = OP(to, ARG(0), dtype_for_arithmetic(ARG(0)->dtype));
  // A uniform draw may be 0, which would give an infinite noise.
  Tensor *exponential = OP(neg, OP(log, OP(clamp, OP(rand_like, logits), FLT_MIN)));
  Tensor *sample = OP(softmax, OP(div, OP(sub, logits, OP(log, exponential)), tau), dim);
  if (call->args[2].integer && seen_by_script(sample).numel) {
    Tensor *soft = OP(detach, sample), *one_hot = OP(scatter, OP(zeros_like, soft), dim, OP(argmax, soft, dim, YES), 1);
    sample = OP(add, one_hot, OP(sub, sample, soft));
  }
  return OP(to, sample, ARG(0)->dtype);
}

OPERATOR(gumbel_softmax, DDP_AS_FUNCTIONAL, "Tensor logits, Number tau = 1, Bool hard = false, Dim dim = -1",
         "A soft draw of a class. With hard it is one-hot, and keeps the soft one's gradient.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = gumbel_softmax_composite, .split = split_decomposes);
