// Parameters and other leaves: their flags, gradients and memory.
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/sparse/sparse.h"

static void set_requires_grad(Tensor *tensor, bool required) {
  REQUIRE(!tensor->node || required, "only a leaf can stop requiring a gradient; use detach() for a computed tensor");
  REQUIRE(!required || dtype_is_real(tensor->dtype), "only a floating-point tensor can require a gradient, not %s",
          tensor_text(tensor));
  if (required && !tensor->node) {
    ASSIGN(tensor->base, NULL);
  }
  tensor->requires_grad = required;
}

static Tensor *requires_grad_composite(Call *call) {
  set_requires_grad(call->args[0].tensor, call->args[1].integer);
  return call->args[0].tensor;
}

OPERATOR(requires_grad_, DDP_AS_METHOD, "Tensor input, Bool requires_grad = true",
         "Sets whether backward computes this leaf's gradient.", .flags = OP_IN_PLACE,
         .composite = requires_grad_composite, .split = split_ignores);

// A leaf's gradient and optimiser state are laid out like it, so it must be dense.
static Tensor *dense(Tensor *tensor) { return tensor_is_dense(tensor) ? tensor : as_contiguous(tensor); }

static Tensor *make_parameter_forward(Call *call) {
  Tensor *source = call->args[0].tensor;
  Tensor *parameter = source->storage->read_only ? OP(clone, source) : tensor_alias(dense(source));
  set_requires_grad(parameter, call->args[1].integer);
  parameter->is_parameter = true;
  return parameter;
}

OPERATOR(_make_parameter, INTERNAL, "Tensor data, Bool requires_grad = true", "A parameter on the same memory.",
         .forward = make_parameter_forward);

static Tensor *set_data_composite(Call *call) {
  Tensor *leaf = call->args[0].tensor, *source = dense(call->args[1].tensor);
  REQUIRE(!leaf->node, "only a leaf's data can be replaced");
  REQUIRE(!leaf->requires_grad || dtype_is_real(source->dtype), "a tensor that requires a gradient cannot become %s",
          dtype_name(source->dtype));
  Tensor *grad = NULL;
  bool keeps_grad = leaf->grad && ints_equal(shape_of(leaf->grad), shape_of(source));
  if (keeps_grad && leaf->grad->sparse) {
    grad = dtype_is_real(source->dtype) ? sparse_converted(leaf->grad, source->dtype, source->device) : NULL;
  } else if (keeps_grad) {
    grad = tensor_empty_like(source, source->dtype);
    storage_wait(leaf->grad->storage);
    run_copy(grad, leaf->grad);
  }
  tensor_rebind(leaf, source);
  ASSIGN(leaf->grad, grad);
  leaf->rewrites++;
  return leaf;
}

// A split leaf follows its new data. An ordinary one stays whole.
static bool split_set_data(Call *call) {
  Tensor *leaf = ARG(0), *data = ARG(1);
  if (!is_split(leaf)) {
    return false;
  }
  bool keeps_grad = is_split(data) && data->split.dim == leaf->split.dim &&
                    partition_equal(data->split.partition, leaf->split.partition);
  split_ignores(call);
  split_assign(&leaf->split, data->split);
  ASSIGN(leaf->grad, keeps_grad && leaf->grad ? mark_split(leaf->grad, leaf->split) : NULL);
  return true;
}

OPERATOR(_set_data_, INTERNAL, "Tensor input, Tensor data", "Gives a leaf other memory, and converts its gradient.",
         .flags = OP_IN_PLACE | OP_ANY_DEVICES, .composite = set_data_composite, .split = split_set_data);

static Tensor *get_grad_composite(Call *call) { return call->args[0].tensor->grad; }

OPERATOR(_get_grad, INTERNAL, "Tensor input", "The field grad.", .flags = OP_SPARSE, .composite = get_grad_composite,
         .split = split_ignores);

static Tensor *set_grad_composite(Call *call) {
  Tensor *leaf = call->args[0].tensor, *grad = call->args[1].tensor;
  modes.subject = "grad";
  tensor_refuse_sparse(leaf);
  if (grad) {
    REQUIRE(grad != leaf, "a tensor cannot be its own gradient");
    REQUIRE(grad->dtype == leaf->dtype && ints_equal(shape_of(grad), shape_of(leaf)) && grad->device == leaf->device,
            "the gradient of a %s tensor on %s cannot be %s on %s", tensor_text(leaf), device_name(leaf->device),
            tensor_text(grad), device_name(grad->device));
  }
  ASSIGN(leaf->grad, grad);
  return NULL;
}

static bool split_set_grad(Call *call) {
  if (!is_split(ARG(0))) {
    return false;
  }
  if (ARG(1) && ARG(1)->ndim == ARG(0)->ndim) {
    align_argument(call, 1, ARG(0)->split);
    call->args[1].tensor = is_split(ARG(1)) ? ARG(1) : mark_split(OP(_alias, ARG(1)), ARG(0)->split);
  }
  return split_ignores(call);
}

OPERATOR(_set_grad, INTERNAL, "Tensor input, Tensor? grad", "Assigns the field grad.",
         .flags = OP_ANY_DEVICES | OP_SPARSE, .composite = set_grad_composite, .split = split_set_grad);

static Tensor *zero_grad_forward(Call *call) {
  Tensors leaves = tensors_of(call->args[0]);
  for (int i = 0; i < leaves.count; i++) {
    Tensor *leaf = leaves.at[i];
    if (call->args[1].integer) {
      ASSIGN(leaf->grad, NULL);
    } else if (leaf->grad) {
      ASSIGN(leaf->grad, leaf->grad->requires_grad ? OP(zeros_like, leaf) : OP(zero_, leaf->grad));
      split_assign(&leaf->grad->split, leaf->split);
    }
  }
  return NULL;
}

OPERATOR(_zero_grad, INTERNAL, "Tensors parameters, Bool set_to_none = true", "Drops or zeroes gradients.",
         .flags = OP_ANY_DEVICES, .forward = zero_grad_forward, .split = split_ignores);

static Tensor *remove_hook_composite(Call *call) {
  graph_remove_hook(call->args[0].tensor, call->args[1].integer);
  return NULL;
}

OPERATOR(_remove_hook, INTERNAL, "Tensor input, Int callback", "Removes a gradient hook.",
         .composite = remove_hook_composite, .split = split_ignores);
