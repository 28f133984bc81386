#include "ops/loss/reduction.h"

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/loss/loss_counts.h"

Tensor *split_mean_loss(Tensor *sum, Value count) {
  Tensor *own_count = count.kind == DDP_TENSOR ? count.tensor : NULL;
  if (own_count && own_count->requires_grad) {
    Tensor *totals =
        OP(_reduce_collective, OP(stack, TENSORS(sum, own_count), 0), 0, modes.subject, REDUCE_OP_SUM, YES);
    return OP(div, OP(select, totals, 0, 0), OP(select, totals, 0, 1));
  }
  return OP(_mean_by_counts, sum, count, 0, modes.grad_enabled, YES);
}

bool run_loss_on_shares(Call *call, int reduction_arg, Split split) {
  int64_t *reduction = &call->args[reduction_arg].integer;
  if (*reduction == NONE) {
    run_on_shares(call, split);
    return mark_results(call, split);
  }
  before_split_collective();
  *reduction = *reduction == MEAN ? SPLIT_MEAN : *reduction;
  run_on_shares(call, split);
  if (*reduction == SUM) {
    return give_result(call, all_reduce_shares(call->results[0].tensor, REDUCE_OP_SUM, split.partition));
  }
  after_split_collective(split.partition);
  return true;
}

DType loss_dtype(Tensors tensors) {
  DType dtype = promoted_dtype(tensors);
  if (!dtype_is_real(dtype)) {
    require_real(tensors.at[0], "input");
  }
  return dtype;
}

static Tensor *reduce_loss_composite(Call *call) {
  Tensor *losses = ARG(0);
  switch (call->args[1].integer) {
  case MEAN:
    return local_mean_loss(losses, NULL);
  case SUM:
    return OP(sum, losses);
  case SPLIT_MEAN:
    return split_mean_loss(OP(sum, losses), VALUE(losses->numel));
  default:
    return OP(_global_mean, OP(sum, losses), losses->numel);
  }
}

static bool split_reduce_loss(Call *call) { return run_loss_on_shares(call, 1, ARG(0)->split); }

OPERATOR(_reduce_loss, INTERNAL, "Tensor losses, Int reduction", "A reduction other than none.",
         .flags = OP_TAKES_DEFERRED, .composite = reduce_loss_composite, .split = split_reduce_loss);

Tensor *reduced_loss(Tensor *losses, Value reduction, DType dtype) {
  return OP(to, reduction.integer == NONE ? losses : OP(_reduce_loss, losses, reduction.integer), dtype);
}
