#include "dispatch/anomaly.h"

#include "autograd/backward_pass.h"
#include "dispatch/fusion.h"
#include "dispatch/kernel_calls.h"

bool anomaly_is_on;

static bool has_nan(Tensor *tensor) {
  if (!tensor || !dtype_is_real(tensor->dtype) || tensor->numel == 0) {
    return false;
  }
  size_t mark = pool_mark();
  // An alias has no history, so looking at it records nothing.
  bool found = read_number(OP(any, OP(isnan, tensor->sparse ? OP(values, tensor) : tensor_alias(tensor)))) != 0;
  pool_drain(mark);
  return found;
}

static int first_with_nan(Tensors tensors) {
  for (int i = 0; i < tensors.count; i++) {
    if (has_nan(tensors.at[i])) {
      return i;
    }
  }
  return -1;
}

int anomaly_find_in_arguments(const Value *args, int count) {
  for (int arg = 0; arg < count; arg++) {
    if (first_with_nan(tensors_in(&args[arg])) >= 0) {
      return arg;
    }
  }
  return -1;
}

// Memory that was never written may hold anything, and so may its views and what is only partly filled.
static bool may_pass_nan_on(const Call *call, const Tensor *result, int argument_with_nan) {
  if (call->op == OP_NAMED(empty) || call->op == OP_NAMED(empty_like)) {
    return true;
  }
  if (argument_with_nan < 0) {
    return false;
  }
  return !result->node || (call->args[0].kind == DDP_TENSOR && call->args[0].tensor->storage == result->storage);
}

void anomaly_check_call(const Call *call, int argument_with_nan) {
  modes.subject = "detect_anomaly";
  for (int r = 0; r < call->result_count; r++) {
    Tensors results = tensors_in(&call->results[r]);
    for (int i = 0; i < results.count; i++) {
      if (may_pass_nan_on(call, results.at[i], argument_with_nan) || !has_nan(results.at[i])) {
        continue;
      }
      REQUIRE(argument_with_nan < 0,
              "%s was given a NaN in its argument %d, which was not computed inside detect_anomaly", call->op->name,
              argument_with_nan + 1);
      fail("%s made a NaN in its %s result, from arguments that have none", call->op->name, tensor_text(results.at[i]));
    }
  }
  modes.subject = NULL;
}

static void check_step(const Node *node, Tensor *const *output_grads, Tensor *const *input_grads, const bool *needed) {
  for (int e = 0; e < node->edge_count; e++) {
    if (!needed[e] || !has_nan(input_grads[e])) {
      continue;
    }
    modes.subject = "detect_anomaly";
    const char *name = node_label(node);
    const char *place = node->site ? pool_format("called at %s", node->site) : "called outside detect_anomaly";
    REQUIRE(first_with_nan((Tensors){output_grads, node->output_count}) < 0,
            "the gradient of %s, %s, was given a NaN: by a hook, as backward's argument, or as a sum of infinities",
            name, place);
    fail("the gradient of %s, %s, made a NaN in backward", name, place);
  }
}

static Tensor *set_anomaly_command(Call *call) {
  anomaly_is_on = call->args[0].integer;
  fusion_suspend(anomaly_is_on);
  backward_set_inspector(anomaly_is_on ? check_step : NULL);
  return NULL;
}

COMMAND(set_anomaly_detection, "Bool enabled", "Turns the search for the first NaN on or off.", set_anomaly_command);
