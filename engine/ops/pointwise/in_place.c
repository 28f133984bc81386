// Operators that change their first argument.
//
// Outside the graph each is one kernel. Inside it, the ordinary operator runs on a snapshot, which backward may
// need, and copy_ stores the result and its history.
#include "ops/pointwise/in_place.h"

#include <stdio.h>
#include <string.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "dispatch/view_tracking.h"
#include "ops/pointwise/pointwise.h"

static Tensor *copy_forward(Call *call) {
  require_representable(call->args[1].tensor, call->args[0].tensor->dtype, "the value");
  run_copy(call->args[0].tensor, call->args[1].tensor);
  return call->args[0].tensor;
}

static void copy_backward(const Backward *back) {
  GIVE(back, 0, OP(zeros_like, back->grad));
  GIVE(back, 1, back->grad);
}

OPERATOR(copy_, DDP_AS_METHOD, "Tensor input, Operand src", "Copies src, of any dtype and device, broadcasting it.",
         .flags = OP_IN_PLACE | OP_ANY_DEVICES | OP_TAKES_DEFERRED, .forward = copy_forward, .backward = copy_backward,
         .split = split_pointwise);

static Tensor *fill_composite(Call *call) {
  require_ndim(call->args[1].tensor, 0, "value");
  return OP(copy_, call->args[0], call->args[1]);
}

OPERATOR(fill_, DDP_AS_METHOD, "Tensor input, Operand value", "Sets every element.",
         .flags = OP_IN_PLACE | OP_HOST_SCALARS, .composite = fill_composite, .split = split_pointwise);

static Tensor *zero_composite(Call *call) { return OP(copy_, call->args[0], 0); }

OPERATOR(zero_, DDP_AS_METHOD, "Tensor input", "Sets every element to 0.", .flags = OP_IN_PLACE,
         .composite = zero_composite, .split = split_pointwise);

static void require_storable(const Tensor *input, Ints shape, DType dtype) {
  REQUIRE(ints_equal(shape, seen_shape(input)), "the result has shape %s, and cannot be stored in input of shape %s",
          ints_text(shape), ints_text(seen_shape(input)));
  bool loses_kind =
      dtype_is_real(dtype) ? !dtype_is_real(input->dtype) : dtype != DTYPE_BOOL && input->dtype == DTYPE_BOOL;
  REQUIRE(!loses_kind, "the result is %s, and cannot be stored in input of dtype %s", dtype_name(dtype),
          dtype_name(input->dtype));
}

Tensor *through_ordinary(Call *call, const Operator *ordinary) {
  Tensor *input = call->args[0].tensor;
  view_check_change(input);
  Value args[DDP_MAX_ARGUMENTS];
  for (int i = 0; i < call->arg_count; i++) {
    args[i] = call->args[i];
    if (call->recording && args[i].kind == DDP_TENSOR && args[i].tensor->storage == input->storage) {
      args[i].tensor = OP(clone, args[i]);
    }
  }
  Tensor *result = operator_call(ordinary, args, call->arg_count, NULL);
  require_storable(input, seen_shape(result), result->dtype);
  return OP(copy_, input, result);
}

static Tensor *change(Call *call, const Operator *ordinary, Formula formula, Tensors inputs) {
  Tensor *input = inputs.at[0];
  DType dtype = promoted_dtype(inputs);
  if (call->recording || !dtype_is_real(dtype) || input->device != call->device) {
    return through_ordinary(call, ordinary);
  }
  int64_t shape[MAX_DIMS];
  require_storable(input, broadcast_shape(inputs, shape), dtype);
  view_check_change(input);
  tensor_begin_change(input);
  run_map(formula, dtype_for_arithmetic(dtype), input, inputs);
  return input;
}

static Tensor *add_composite(Call *call) {
  return ARG(2) ? change(call, OP_NAMED(add), FORMULA_add_scaled, TENSORS(ARG(0), ARG(1), ARG(2)))
                : change(call, OP_NAMED(add), FORMULA_add, TENSORS(ARG(0), ARG(1)));
}

static Tensor *sub_composite(Call *call) {
  return ARG(2) ? change(call, OP_NAMED(sub), FORMULA_add_scaled, TENSORS(ARG(0), ARG(1), negated(ARG(2))))
                : change(call, OP_NAMED(sub), FORMULA_sub, TENSORS(ARG(0), ARG(1)));
}

static Tensor *mul_composite(Call *call) { return change(call, OP_NAMED(mul), FORMULA_mul, TENSORS(ARG(0), ARG(1))); }

static Tensor *div_composite(Call *call) {
  return is_given(call->args[2]) ? through_ordinary(call, OP_NAMED(div))
                                 : change(call, OP_NAMED(div), FORMULA_div, TENSORS(ARG(0), ARG(1)));
}

// The engine itself calls these, so they are declared.
#define IN_PLACE_OPERATOR(id, signature, help, function) \
  OPERATOR(id, DDP_AS_METHOD, signature, help, .flags = OP_IN_PLACE | OP_HOST_SCALARS | OP_TAKES_DEFERRED, \
           .composite = (function), .split = split_pointwise)

IN_PLACE_OPERATOR(add_, "Tensor input, Operand other, Operand? alpha", "add, in place.", add_composite);
IN_PLACE_OPERATOR(sub_, "Tensor input, Operand other, Operand? alpha", "sub, in place.", sub_composite);
IN_PLACE_OPERATOR(mul_, "Tensor input, Operand other", "mul, in place.", mul_composite);
IN_PLACE_OPERATOR(div_, "Tensor input, Operand other, {trunc|floor}? rounding_mode", "div, in place.", div_composite);

// ---- All others ----

static Tensor *form_composite(Call *call) {
  const Operator *ordinary = call->op->data;
  const Pointwise *pointwise = ordinary->forward == pointwise_forward ? ordinary->data : NULL;
  if (!pointwise || pointwise->rule == BOOL_DTYPE || pointwise->rule == WHOLE_DTYPE) {
    return through_ordinary(call, ordinary);
  }
  Tensor *inputs[MAP_MAX_INPUTS] = {ARG(0)};
  for (int i = 0; i < call->arg_count; i++) {
    inputs[i] = ARG(i);
  }
  return change(call, ordinary, pointwise->formula, (Tensors){inputs, call->arg_count});
}

const Operator *in_place_form(InPlaceForm *form, const Operator *ordinary) {
  snprintf(form->name, sizeof form->name, "%s_", ordinary->name);
  snprintf(form->help, sizeof form->help, "%s, in place.", ordinary->name);
  snprintf(form->signature, sizeof form->signature, "Tensor%s", strchr(ordinary->signature, ' '));
  form->op =
      (Operator){.name = form->name,
                 .exposure = DDP_AS_METHOD,
                 .signature = form->signature,
                 .help = form->help,
                 .flags = OP_IN_PLACE | (ordinary->flags & (OP_HOST_SCALARS | OP_ANY_DEVICES | OP_TAKES_DEFERRED)),
                 .composite = form_composite,
                 .split = ordinary->split == split_pointwise ? split_pointwise : split_decomposes,
                 .data = ordinary,
                 .schema = &form->schema};
  return &form->op;
}
