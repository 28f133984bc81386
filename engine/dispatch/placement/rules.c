#include "dispatch/placement/rules.h"

#include <inttypes.h>

#include "dispatch/execute.h"
#include "dispatch/signature.h"

void align_argument(Call *call, int arg, Split split) {
  Value *value = &call->args[arg];
  if (value->kind == DDP_TENSOR) {
    value->tensor = aligned_operand(value->tensor, split);
    call->recording |= value->tensor->requires_grad && modes.grad_enabled;
  } else if (value->kind == DDP_TENSORS) {
    Tensor **aligned = pool_allocate((size_t)value->count, sizeof(Tensor *));
    for (int i = 0; i < value->count; i++) {
      aligned[i] = aligned_operand(value->tensors[i], split);
      call->recording |= aligned[i]->requires_grad && modes.grad_enabled;
    }
    value->tensors = aligned;
  }
}

void align_samples(Call *call, int arg, Split split) {
  REQUIRE(whole_size(ARG(arg), split.dim) != 1 || split.partition->size == 1 || is_own_share(ARG(arg), split),
          "a tensor of shape %s does not fit a batch of %" PRId64, ints_text(shape_of(ARG(arg))),
          split.partition->size);
  align_argument(call, arg, split);
  ARG(arg) = is_split(ARG(arg)) ? ARG(arg) : mark_split(OP(_alias, ARG(arg)), split);
}

static bool is_broadcast_along(const Call *call, Partition *partition, int from_end) {
  for (int arg = 0; arg < call->arg_count; arg++) {
    const Tensor *tensor = call->args[arg].kind == DDP_TENSOR ? ARG(arg) : NULL;
    if (tensor && tensor->ndim >= from_end && whole_size(tensor, tensor->ndim - from_end) != 1 &&
        !is_own_share(tensor, (Split){partition, tensor->ndim - from_end})) {
      return true;
    }
  }
  return false;
}

Split align_broadcast(Call *call) {
  Partition *partition = NULL;
  int ndim = 0, from_end = 0;
  for (int arg = 0; arg < call->arg_count; arg++) {
    const Tensor *tensor = call->args[arg].kind == DDP_TENSOR ? ARG(arg) : NULL;
    ndim = tensor && tensor->ndim > ndim ? tensor->ndim : ndim;
    if (!partition && is_split(tensor)) {
      from_end = tensor->ndim - tensor->split.dim;
      partition = tensor->split.partition;
      partition = partition->size == 1 && is_broadcast_along(call, partition, from_end) ? NULL : partition;
    }
  }
  for (int arg = 0; partition && arg < call->arg_count; arg++) {
    if (call->args[arg].kind == DDP_TENSOR) {
      align_argument(call, arg, (Split){partition, ARG(arg)->ndim - from_end});
    }
  }
  return (Split){partition, ndim - from_end};
}

void run_on_shares(Call *call, Split split) {
  call->split = split;
  modes.placement = ON_SHARES;
  execute_call(call);
  modes.placement = IN_SPLIT_RULE;
}

// An operator may hand an argument back, and an ordinary one must stay so.
static Tensor *own_result(const Call *call, Tensor *result) {
  for (int arg = 0; arg < call->arg_count && !is_split(result); arg++) {
    if (call->args[arg].kind == DDP_TENSOR && ARG(arg) == result) {
      return OP(_alias, result);
    }
  }
  return result;
}

void mark_result(Call *call, int result, Split split) {
  Value *value = &call->results[result];
  if (value->kind == DDP_TENSOR) {
    value->tensor = own_result(call, value->tensor);
  }
  Tensors tensors = tensors_in(value);
  for (int i = 0; i < tensors.count; i++) {
    mark_split(tensors.at[i], split);
  }
}

bool mark_results(Call *call, Split split) {
  for (int r = 0; r < call->result_count; r++) {
    mark_result(call, r, split);
  }
  return true;
}

bool give_result(Call *call, Tensor *result) {
  call->results[0] = value_from_tensor(result);
  call->result_count = 1;
  return true;
}

bool split_pointwise(Call *call) {
  const Tensor *changed = call->op->flags & OP_IN_PLACE ? ARG(0) : NULL;
  if (changed && (!is_split(changed) ||
                  (changed->split.partition->size == 1 &&
                   is_broadcast_along(call, changed->split.partition, changed->ndim - changed->split.dim)))) {
    return false;
  }
  Split split = align_broadcast(call);
  if (!split.partition) {
    return false;
  }
  run_on_shares(call, split);
  return changed || mark_results(call, split);
}

bool split_like_input(Call *call) {
  if (!is_split(ARG(0))) {
    return split_ignores(call);
  }
  run_on_shares(call, ARG(0)->split);
  return mark_results(call, call->split);
}

bool split_rows(Call *call, DimSet mixed) {
  Split split = ARG(0)->split;
  if (!split.partition || has_dim(mixed, split.dim)) {
    return false;
  }
  for (int arg = 1; arg < call->arg_count; arg++) {
    align_argument(call, arg, (Split){NULL, NO_DIM});
  }
  run_on_shares(call, split);
  return mark_results(call, split);
}

bool split_along_dims(Call *call) {
  Value dims = call->args[signature_dim_position(call->op)];
  int ndim = ARG(0)->ndim;
  return split_rows(call, dims.kind == DDP_INTEGER ? 1U << wrap_dim(dims.integer, ndim) : dim_set_or_all(dims, ndim));
}

bool split_images(Call *call) { return split_rows(call, last_dims(ARG(0), 3)); }

bool split_reduces_others(Call *call, DimSet reduced, bool keepdim) {
  Split split = ARG(0)->split;
  if (!split.partition || has_dim(reduced, split.dim)) {
    return false;
  }
  run_on_shares(call, split);
  split.dim -= keepdim ? 0 : __builtin_popcount(reduced & ((1U << split.dim) - 1));
  return mark_results(call, split);
}

bool split_decomposes(Call *call) {
  modes.placement = ON_WHOLE;
  call_run(call, call->op->composite);
  return true;
}

bool split_ignores(Call *call) {
  modes.placement = IGNORING_SPLITS;
  execute_call(call);
  return true;
}

Ints seen_shape(const Tensor *tensor) {
  if (!is_split(tensor) || modes.placement != ON_WHOLE) {
    return shape_of(tensor);
  }
  int64_t *sizes = pool_allocate(MAX_DIMS, sizeof *sizes);
  return resized_shape(shape_of(tensor), tensor->split.dim, tensor->split.partition->size, sizes);
}
