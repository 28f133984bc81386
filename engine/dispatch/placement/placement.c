#include "dispatch/placement/placement.h"

#include "dispatch/execute.h"
#include "dispatch/placement/rules.h"

// For an operator that changes an argument besides its result, such as running statistics.
static void write_back(Tensor *original, Tensor *gathered) {
  bool grad_enabled = modes.grad_enabled;
  modes.grad_enabled = false;
  OP(copy_, original, cut_share(gathered, original->split));
  modes.grad_enabled = grad_enabled;
}

static void execute_on_whole(Call *call) {
  Tensor *originals[DDP_MAX_ARGUMENTS] = {NULL};
  for (int arg = 0; arg < call->arg_count; arg++) {
    originals[arg] = call->args[arg].kind == DDP_TENSOR && is_split(ARG(arg)) ? ARG(arg) : NULL;
    align_argument(call, arg, (Split){NULL, NO_DIM});
  }
  modes.placement = ON_WHOLE;
  execute_call(call);
  modes.placement = IN_SPLIT_RULE;
  bool is_in_place = call->op->flags & OP_IN_PLACE;
  for (int arg = is_in_place; arg < call->arg_count; arg++) {
    if (originals[arg] && ARG(arg)->storage->version > 0) {
      write_back(originals[arg], ARG(arg));
    }
  }
  Tensor *first = originals[0];
  if (!first) {
    return;
  }
  if (is_in_place) {
    call->results[0] = value_from_tensor(OP(copy_, first, cut_share(ARG(0), first->split)));
    return;
  }
  for (int r = 0; r < call->result_count; r++) {
    Tensors results = tensors_in(&call->results[r]);
    for (int i = 0; i < results.count; i++) {
      if (results.at[i]->storage == ARG(0)->storage && !results.at[i]->is_parameter) {
        as_view_of(results.at[i], first);
      }
    }
  }
}

void execute_on_split(Call *call) {
  uint64_t last_older = tensor_last_id();
  modes.placement = IN_SPLIT_RULE;
  if (!call->op->split || !call->op->split(call)) {
    execute_on_whole(call);
  }
  for (int r = 0; r < call->result_count; r++) {
    Tensors results = tensors_in(&call->results[r]);
    for (int i = 0; i < results.count; i++) {
      Tensor *result = results.at[i];
      if (!is_split(result) && (result->id > last_older || (call->op->flags & OP_IN_PLACE))) {
        result->sources |= result->sources ? 0 : FROM_WHOLE_BATCH;
      }
    }
  }
}
