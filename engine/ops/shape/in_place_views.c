// Operators that change a tensor's shape or history in place, and leave its elements alone.
#include "dispatch/placement/rules.h"
#include "dispatch/view_tracking.h"

// Makes the first argument the view that the operator in `data` gives of it.
static Tensor *become_view_composite(Call *call) {
  Tensor *tensor = ARG(0);
  if (tensor->requires_grad && !tensor->node) {
    view_check_change(tensor);
  }
  // The history must lead to the old shape, also under no_grad.
  bool grad_enabled = modes.grad_enabled;
  modes.grad_enabled = tensor->node != NULL;
  Tensor *view = operator_call(call->op->data, call->args, call->arg_count, NULL);
  modes.grad_enabled = grad_enabled;
  if (!tensor->node && (tensor->requires_grad || tensor->grad || tensor->is_parameter)) {
    return OP(_set_data_, tensor, view);
  }
  if (view->storage != tensor->storage) {
    tensor_rebind(tensor, view);
  }
  tensor->array = view->array;
  split_assign(&tensor->split, view->split);
  ASSIGN(tensor->node, view->node);
  tensor->output = view->output;
  tensor->rewrites += tensor->node && !tensor->base;
  return tensor;
}

#define IN_PLACE_VIEW_OPERATOR(id, ordinary, parameters) \
  extern const Operator op_##ordinary; \
  OPERATOR(id, DDP_AS_METHOD, "Tensor input" parameters, #ordinary ", in place.", .flags = OP_IN_PLACE, \
           .composite = become_view_composite, .data = &op_##ordinary, .split = split_decomposes)

IN_PLACE_VIEW_OPERATOR(squeeze_, squeeze, ", Dims? dim");
IN_PLACE_VIEW_OPERATOR(unsqueeze_, unsqueeze, ", Dim dim");
IN_PLACE_VIEW_OPERATOR(transpose_, transpose, ", Dim dim0, Dim dim1");
IN_PLACE_VIEW_OPERATOR(t_, t, "");

static Tensor *detach_composite(Call *call) {
  Tensor *tensor = ARG(0);
  ASSIGN(tensor->node, NULL);
  ASSIGN(tensor->base, NULL);
  tensor->output = 0;
  tensor->requires_grad = false;
  return tensor;
}

OPERATOR(detach_, DDP_AS_METHOD, "Tensor input", "detach, in place.", .flags = OP_IN_PLACE,
         .composite = detach_composite, .split = split_ignores);
