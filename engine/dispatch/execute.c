#include "dispatch/execute.h"

#include "core/deferral.h"
#include "dispatch/record.h"
#include "dispatch/view_tracking.h"

Tensor *(*execute_sparse)(Call *call, int arg);

void fill_all(const Value *values, int count) {
  for (int position = 0; position < count; position++) {
    Tensors tensors = tensors_in(&values[position]);
    for (int i = 0; i < tensors.count; i++) {
      storage_fill(tensors.at[i]->storage);
    }
  }
}

static void run_primitive(Call *call) {
  const Operator *op = call->op;
  bool grad_enabled = modes.grad_enabled;
  Tensor *changed = op->flags & OP_IN_PLACE ? call->args[0].tensor : NULL;
  if (changed) {
    view_check_change(changed);
    modes.takes_deferred = op->flags & OP_TAKES_DEFERRED;
    tensor_begin_change(changed);
    modes.takes_deferred = false;
  }
  call->recording &= op->backward != NULL;
  modes.grad_enabled = false;
  call_run(call, op->forward);
  modes.grad_enabled = grad_enabled;
  if (call->recording) {
    record_call(call);
  }
  if (changed && call->recording) {
    view_note_change(changed);
  }
  for (int r = 0; !changed && r < call->result_count; r++) {
    Tensors results = tensors_in(&call->results[r]);
    for (int i = 0; i < results.count; i++) {
      if (op->flags & OP_VIEW) {
        view_link(results.at[i], call->args[0].tensor);
      } else if (call->recording) {
        results.at[i]->is_unrecorded_view = false;
      }
    }
  }
}

// A fused operator has no kernel for an empty share. The other ranks record one node, though, and the order of nodes
// and edges is that of backward's collectives. So this rank records the same node around its reference form.
static void run_as_one_node(Call *call) {
  modes.grad_enabled = false;
  call_run(call, call->op->composite);
  for (int r = 0; r < call->result_count; r++) {
    call->results[r] = value_from_tensor(tensor_alias(call->results[r].tensor));
  }
  modes.grad_enabled = true;
  record_reference_call(call);
}

// Backward gathers shards for each node that saved them, so there the nodes must not depend on a rank's rows at all.
static bool has_gathered_argument(const Call *call) {
  for (int arg = 0; arg < call->arg_count; arg++) {
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      if (gathered_of(tensors.at[i]->storage)) {
        return true;
      }
    }
  }
  return false;
}

Tensor *as_one_node_if_sharded(Call *call) {
  if (!call->recording || !modes.grad_enabled || modes.placement == IGNORING_SPLITS || !has_gathered_argument(call)) {
    return NULL;
  }
  // Operators on split tensors have the same nodes on all ranks.
  for (int arg = 0; arg < call->arg_count && !is_in_split_rule(); arg++) {
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      if (is_split(tensors.at[i])) {
        return NULL;
      }
    }
  }
  run_as_one_node(call);
  return call->results[--call->result_count].tensor;
}

void execute_call(Call *call) {
  const Operator *op = call->op;
  if (call->sparse_arg >= 0 && !(op->flags & OP_SPARSE)) {
    fill_all(call->args, call->arg_count);
    call->results[0] = value_from_tensor(execute_sparse(call, call->sparse_arg));
    call->result_count = 1;
  } else if (op->composite && (!op->forward || (op->is_fused && !op->is_fused(call)))) {
    if (op->forward && call->recording && ((is_in_split_rule() && ARG(0)->numel == 0) || has_gathered_argument(call))) {
      run_as_one_node(call);
    } else {
      call_run(call, op->composite);
    }
  } else {
    run_primitive(call);
  }
}
