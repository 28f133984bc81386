// Gives the backward pass, which lies below the operators, the few that it needs.
#include "autograd/backward_pass.h"
#include "dispatch/fusion.h"
#include "dispatch/kernel_calls.h"

static Tensor *zeros(const Form *form) { return new_zeros(form_shape(form), form->dtype, form->device); }

static Tensor *ones(const Form *form) {
  Tensor *result = tensor_empty(form_shape(form), form->dtype, form->device);
  run_fill(result, 1);
  return result;
}

// The gradient of a broadcast waits for those of its siblings. Returns NULL where it cannot.
static Tensor *deferred_sum(Tensor *grad, const Form *form) {
  int added = grad->ndim - form->ndim;
  if (modes.grad_enabled || added < 0 || is_split(grad) || !expression_of(grad->storage) ||
      !fusion_for(grad->device, grad->numel)) {
    return NULL;
  }
  int64_t sizes[MAX_DIMS];
  for (int d = 0; d < grad->ndim; d++) {
    sizes[d] = d < added ? 1 : form->shape[d - added];
    if (sizes[d] != 1 && sizes[d] != grad->shape[d]) {
      return NULL;
    }
  }
  if (shape_numel(form_shape(form)) == grad->numel) {
    return NULL;
  }
  Tensor *sum = tensor_without_memory(form_shape(form), grad->dtype, grad->device, NULL);
  size_t mark = pool_mark();
  fusion_defer_sum(tensor_over(sum->storage, 0, (Ints){sizes, grad->ndim}, sum->dtype), grad);
  pool_drain(mark);
  return sum;
}

static Tensor *conform(Tensor *grad, const Form *form) {
  if (!ints_equal(shape_of(grad), form_shape(form))) {
    Tensor *sum = deferred_sum(grad, form);
    grad = sum ? sum : OP_DEFERRING(sum_to_size, grad, form_shape(form));
  }
  if (grad->dtype != form->dtype || grad->device != form->device) {
    grad = OP_DEFERRING(_convert, grad, form->dtype, form->device);
  }
  return grad;
}

static Tensor *add(Tensor *sum, Tensor *grad, bool reuse) {
  if (sum->sparse && !grad->sparse) {
    return OP(add, grad, sum);
  }
  return reuse && !sum->requires_grad && !tensor_repeats_elements(sum) ? OP(add_, sum, grad) : OP(add, sum, grad);
}

// A deferred term leaves the sum deferred, so that all terms are added in one pass.
static Tensor *add_term(Tensor *sum, Tensor *grad, bool reuse) {
  bool is_dense = !sum->sparse && !grad->sparse;
  return is_dense && (!reuse || expression_of(grad->storage)) ? OP_DEFERRING(add, sum, grad) : add(sum, grad, reuse);
}

static bool awaits_siblings(const Tensor *grad) {
  const Expression *expression = expression_of(grad->storage);
  return expression && expression->kind == EXPRESSION_REDUCTION;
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
  static const GradientArithmetic arithmetic = {ones, zeros, conform, add, add_term, awaits_siblings, adopt, to_dense};
  backward_set_arithmetic(&arithmetic);
}
