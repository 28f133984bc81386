// Parameters and other leaves: their flags, gradients and memory.
#include "autograd/backward_helpers.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"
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

// A parameter made of a shard is one too, and ranks must not take it for the original.
static bool split_make_parameter(Call *call) {
  Split split = ARG(0)->split;
  if (!is_shard(ARG(0))) {
    ARG(0) = link_leaf_copy(whole_of(ARG(0)), ARG(0));
    return false;
  }
  ShardLabel *label = &split.partition->label;
  split.partition = partition_scaled(split.partition, 1, 1, split.partition->size);
  split.partition->label = (ShardLabel){label->name, (label->id + 1) * 1000003 + ++label->copies, label->changes, 0};
  split_ignores(call);
  mark_split(call->results[0].tensor, split);
  return true;
}

OPERATOR(_make_parameter, INTERNAL, "Tensor data, Bool requires_grad = true", "A parameter on the same memory.",
         .forward = make_parameter_forward, .split = split_make_parameter);

static bool have_one_shape(const Tensor *first, const Tensor *second) {
  Tensor one = whole_description(first), other = whole_description(second);
  return ints_equal(shape_of(&one), shape_of(&other));
}

static Tensor *set_data_composite(Call *call) {
  Tensor *leaf = call->args[0].tensor, *source = dense(call->args[1].tensor);
  REQUIRE(!leaf->node, "only a leaf's data can be replaced");
  REQUIRE(!leaf->requires_grad || dtype_is_real(source->dtype), "a tensor that requires a gradient cannot become %s",
          dtype_name(source->dtype));
  Tensor *grad = NULL;
  bool is_sharded = is_shard(leaf) || is_shard(leaf->grad);
  bool keeps_grad = leaf->grad && (is_sharded ? have_one_shape(leaf->grad, call->args[1].tensor)
                                              : ints_equal(shape_of(leaf->grad), shape_of(source)));
  if (keeps_grad && leaf->grad->sparse) {
    grad = dtype_is_real(source->dtype) ? sparse_converted(leaf->grad, source->dtype, source->device) : NULL;
  } else if (keeps_grad) {
    const Tensor *model = is_sharded ? leaf->grad : source;
    grad = tensor_empty_ordered(shape_of(model), source->dtype, source->device, model);
    split_assign(&grad->split, leaf->grad->split);
    storage_wait(leaf->grad->storage);
    run_copy(grad, leaf->grad);
  }
  tensor_rebind(leaf, source);
  ASSIGN(leaf->grad, grad);
  leaf->rewrites++;
  return leaf;
}

// A shard stays one, and takes a copy of its rows unless it is given them.
static bool set_shard_data(Call *call) {
  Tensor *leaf = ARG(0), *data = ARG(1);
  Split split = leaf->split;
  if (!have_one_shape(leaf, data)) {
    ARG(1) = link_leaf_copy(whole_of(data), data);
    split = (Split){0};
  } else if (!is_shard(data) || data->split.dim != split.dim) {
    Array layout = shard_layout(&leaf->array, split.dim, split.partition->share);
    ARG(1) = mark_split(tensor_with_layout(&layout, data->dtype, data->device), split);
    run_copy(ARG(1), aligned_operand(data, split));
    link_leaf_copy(ARG(1), data);
  }
  split_ignores(call);
  split_assign(&leaf->split, split);
  return true;
}

// A split leaf follows its new data. An ordinary one stays whole.
static bool split_set_data(Call *call) {
  Tensor *leaf = ARG(0), *data = ARG(1);
  if (!is_split(leaf)) {
    ARG(1) = link_leaf_copy(whole_of(data), data);
    return false;
  }
  if (is_shard(leaf)) {
    return set_shard_data(call);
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

// Linked storages are one in one process.
static int64_t storage_number(const Tensor *tensor) {
  return tensor->storage->linked ? (intptr_t)tensor->storage->linked : (intptr_t)tensor->storage;
}

static Tensor *share_storage_command(Call *call) {
  Tensors tensors = tensors_of(call->args[0]);
  bool any = false;
  for (int i = 1; i < tensors.count && !any; i++) {
    for (int earlier = 0; earlier < i; earlier++) {
      any |= storage_number(tensors.at[i]) == storage_number(tensors.at[earlier]);
    }
  }
  add_result(call, value_from_boolean(any));
  return NULL;
}

OPERATOR(share_storage, INTERNAL, "Tensors tensors", "Whether any two have one storage, or would in one process.",
         .flags = OP_COMMAND | OP_ANY_DEVICES | OP_SPARSE | OP_TAKES_DEFERRED, .composite = share_storage_command);

static Tensor *memory_of_command(Call *call) {
  const Tensor *tensor = ARG(0);
  int64_t start = (char *)tensor->data - (char *)tensor->storage->data;
  int64_t bytes = !tensor->sparse && tensor_is_dense(tensor) ? tensor_span_bytes(tensor) : 1;
  add_result(call, value_from_integer(storage_number(tensor)));
  add_result(call, value_from_integer(start));
  add_result(call, value_from_integer(start + bytes));
  return NULL;
}

OPERATOR(memory_of, INTERNAL, "Tensor input",
         "A number for the storage that it has in one process, and the start and end of bytes that it surely holds.",
         .flags = OP_COMMAND | OP_ANY_DEVICES | OP_SPARSE | OP_TAKES_DEFERRED, .composite = memory_of_command);

static Tensor *get_grad_composite(Call *call) {
  modes.subject = "grad";
  return ARG(0)->replica ? backward_helpers.split_gradients->whole_gradient(ARG(0)) : ARG(0)->grad;
}

OPERATOR(_get_grad, INTERNAL, "Tensor input", "The field grad.", .flags = OP_SPARSE, .composite = get_grad_composite,
         .split = split_ignores);

static Tensor *set_grad_composite(Call *call) {
  Tensor *leaf = call->args[0].tensor, *grad = call->args[1].tensor;
  modes.subject = "grad";
  tensor_refuse_sparse(leaf);
  if (grad) {
    REQUIRE(grad != leaf, "a tensor cannot be its own gradient");
    Tensor wanted = whole_description(leaf), given = whole_description(grad);
    REQUIRE(grad->dtype == leaf->dtype && have_one_shape(grad, leaf) && grad->device == leaf->device,
            "the gradient of a %s tensor on %s cannot be %s on %s", tensor_text(&wanted), device_name(leaf->device),
            tensor_text(&given), device_name(grad->device));
  }
  ASSIGN(leaf->grad, grad);
  return NULL;
}

static bool split_set_grad(Call *call) {
  if (is_shard(ARG(0)) || is_shard(ARG(1))) {
    return split_ignores(call);
  }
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
      modes.placement = IGNORING_SPLITS;
      Tensor *zeros = leaf->grad->requires_grad ? OP(zeros_like, leaf->grad) : OP(zero_, leaf->grad);
      split_assign(&zeros->split, leaf->grad->split);
      ASSIGN(leaf->grad, zeros);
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
