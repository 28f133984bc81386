// Gives the backward pass, which lies below the operators, the few that it needs.
#include "autograd/backward_pass.h"
#include "dispatch/kernel_calls.h"

static Tensor *zeros(const Form *form) { return new_zeros(form_shape(form), form->dtype, form->device); }

static Tensor *ones(const Form *form) {
  Tensor *result = tensor_empty(form_shape(form), form->dtype, form->device);
  run_fill(result, 1);
  return result;
}

static Tensor *conform(Tensor *grad, const Form *form) {
  if (!ints_equal(shape_of(grad), form_shape(form))) {
    grad = OP(sum_to_size, grad, form_shape(form));
  }
  if (grad->dtype != form->dtype || grad->device != form->device) {
    grad = OP(_convert, grad, form->dtype, form->device);
  }
  return grad;
}

static Tensor *add(Tensor *sum, Tensor *grad, bool reuse) {
  if (sum->sparse && !grad->sparse) {
    return OP(add, grad, sum);
  }
  return reuse && !sum->requires_grad && !tensor_repeats_elements(sum) ? OP(add_, sum, grad) : OP(add, sum, grad);
}

static Tensor *adopt(Tensor *grad, const Tensor *leaf) {
  if (grad->sparse) {
    bool is_unshared = grad->object.references == 1 && grad->storage->object.references == 1;
    return is_unshared && !grad->requires_grad ? grad : OP(clone, grad);
  }
  if (modes.grad_enabled && grad->requires_grad) {
    return OP(clone, grad);
  }
  storage_wait(grad->storage);
  if (tensor_is_exclusive(grad) && !grad->requires_grad && tensor_same_layout(grad, leaf)) {
    return grad;
  }
  Tensor *own = tensor_empty_like(leaf, leaf->dtype);
  run_copy(own, grad);
  return own;
}

static Tensor *to_dense(Tensor *grad) { return OP(to_dense, grad); }

__attribute__((constructor)) static void install(void) {
  static const GradientArithmetic arithmetic = {ones, zeros, conform, add, adopt, to_dense};
  backward_set_arithmetic(&arithmetic);
}
