#include "ops/pointwise/pointwise.h"

#include "core/deferral.h"
#include "dispatch/anomaly.h"

enum { RESULT_SLOT = MAP_MAX_INPUTS };

static const Tensor *layout_model(Tensors inputs, Ints shape) {
  for (int i = 0; i < inputs.count; i++) {
    if (ints_equal(shape_of(inputs.at[i]), shape) && !tensor_repeats_elements(inputs.at[i])) {
      return inputs.at[i];
    }
  }
  return NULL;
}

Tensor *pointwise_result(Tensors inputs, DType dtype, Device device) {
  int64_t sizes[MAX_DIMS];
  Ints shape = broadcast_shape(inputs, sizes);
  const Tensor *model = layout_model(inputs, shape);
  return model ? tensor_empty_ordered(shape, dtype, device, model) : tensor_empty(shape, dtype, device);
}

Tensor *pointwise_map(Formula formula, DType arithmetic, Tensors inputs, DType dtype, Device device) {
  int64_t sizes[MAX_DIMS];
  Ints shape = broadcast_shape(inputs, sizes);
  // A condition is the last to decide the layout.
  const Tensor *model =
      layout_model(formula == FORMULA_where ? TENSORS(inputs.at[1], inputs.at[2], inputs.at[0]) : inputs, shape);
  return map_result(formula, arithmetic, inputs, shape, dtype, device, model);
}

static void save_terms(Call *call, const Pointwise *pointwise, Tensor *result) {
  int uses = USES_NONE;
  for (int i = 0; i < call->arg_count; i++) {
    uses |= wants_grad(call, i) ? pointwise->uses[i] : USES_NONE;
  }
  for (int i = 0; i < call->arg_count; i++) {
    if (uses & (1 << i)) {
      save(call, i, call->args[i].tensor);
    }
  }
  if (uses & USES_Y) {
    save(call, RESULT_SLOT, result);
  }
}

Tensor *pointwise_forward(Call *call) {
  const Pointwise *pointwise = call->op->data;
  Tensor *tensors[MAP_MAX_INPUTS];
  for (int i = 0; i < call->arg_count; i++) {
    tensors[i] = call->args[i].tensor;
  }
  Tensors inputs = {tensors, call->arg_count};
  DType dtype = promoted_dtype(inputs);
  REQUIRE(pointwise->rule != NUMERIC_DTYPE || dtype != DTYPE_BOOL,
          "bool tensors are not supported; convert them, or use logical_not and ne");
  REQUIRE(pointwise->rule != WHOLE_DTYPE || !dtype_is_real(dtype), "it takes integers and bools, not %s",
          dtype_name(dtype));
  if ((pointwise->rule == REAL_DTYPE || pointwise->rule == PRECISE_DTYPE) && !dtype_is_real(dtype)) {
    dtype = DTYPE_FLOAT32;
  }
  // A comparison is between values of one dtype, but 16-bit reals are widened for it.
  for (int i = 0; pointwise->rule == BOOL_DTYPE && dtype_size(dtype) == 2 && i < inputs.count; i++) {
    tensors[i] = as_dtype(tensors[i], dtype);
  }
  Tensor *result = pointwise_map(pointwise->formula, dtype_for_arithmetic(dtype), inputs,
                                 pointwise->rule == BOOL_DTYPE ? DTYPE_BOOL : dtype, call->device);
  if (call->recording) {
    save_terms(call, pointwise, result);
  }
  return result;
}

Terms pointwise_terms(const Backward *back, const Pointwise *pointwise) {
  int uses = USES_NONE;
  for (int i = 0; i < back->step->node->edge_count; i++) {
    uses |= needs(back, i) ? pointwise->uses[i] : USES_NONE;
  }
  Tensor *terms[RESULT_SLOT + 1];
  for (int slot = 0; slot <= RESULT_SLOT; slot++) {
    terms[slot] = uses & (1 << slot) ? saved(back, slot) : NULL;
  }
  return (Terms){back->grad, terms[0], terms[1], terms[2], terms[3], terms[RESULT_SLOT]};
}

bool backward_in_place(Formula formula, Tensor *grad, Tensor *term) {
  if (modes.grad_enabled || anomaly_is_on || grad->requires_grad || !tensor_is_exclusive(grad) ||
      grad->dtype != term->dtype || grad->device != term->device || storage_lacks_memory(term->storage)) {
    return false;
  }
  storage_wait(term->storage);
  run_map(formula, dtype_for_arithmetic(grad->dtype), grad, TENSORS(grad, term));
  return true;
}

DType real_dtype(Tensors tensors) {
  DType dtype = promoted_dtype(tensors);
  return dtype_is_real(dtype) ? dtype : DTYPE_FLOAT32;
}

Tensor *negated(Tensor *operand) {
  if (!operand->is_number) {
    return OP(neg, operand);
  }
  double number = -read_number(operand);
  return dtype_is_real(operand->dtype) ? tensor_number(number) : tensor_integer((int64_t)number);
}
