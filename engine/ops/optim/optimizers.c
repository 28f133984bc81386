// One optimiser step for a whole group of parameters.
//
// `state` has a row of tensors for each parameter: its step count, an int64 scalar on the host, and then the rule's
// slots (kernels/math/optimizers.h). A slot starts as any tensor that is not real. A step that needs it makes it
// zeros, and from then on keeps it on the parameter's device, in its layout and its arithmetic type.
//
// With a sparse gradient, its rows of the parameter and the state are copied out, updated as if they were a whole
// parameter, and written back. The other rows neither move nor decay.
//
// Everything is checked and allocated before anything changes, so a step that fails can be run again.
#include "backend/optimizers.h"
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/sparse/sparse.h"

enum { ARG_PARAMETERS, ARG_STATE, ARG_LR, ARG_WEIGHT_DECAY, ARG_MAXIMIZE, ARG_OWN };
enum { STATE_ROW = 1 + STATE_SLOTS };

#define STEP_ARGUMENTS "Tensors parameters, Tensors state, Number lr, Number weight_decay, Bool maximize, "

typedef struct Prepared {
  Tensor *parameter;
  Tensor *dense; // The parameter, or a copy if it has gaps.
  Tensor *const *row;
  Tensor *state[STATE_SLOTS];
  Tensor *touched; // The rows of a sparse gradient, or NULL.
  Tensor *touched_parameter, *touched_state[STATE_SLOTS];
} Prepared;

// Returns `tensor` or a copy, of `dtype` and on the device and in the layout of `model`.
static Tensor *arranged_like(Tensor *tensor, const Tensor *model, DType dtype) {
  if (tensor->dtype == dtype && tensor->device == model->device && tensor_same_layout(tensor, model)) {
    return tensor;
  }
  Tensor *copy = tensor_empty_like(model, dtype);
  run_copy(copy, tensor);
  return copy;
}

static Tensor *prepare_slot(Tensor *slot, const Tensor *dense, int position) {
  DType dtype = dtype_for_arithmetic(dense->dtype);
  if (!dtype_is_real(slot->dtype)) {
    Tensor *zeros = tensor_empty_like(dense, dtype);
    run_fill(zeros, 0);
    return zeros;
  }
  REQUIRE(ints_equal(shape_of(slot), shape_of(dense)),
          "parameter %d has shape %s, but the optimiser's state for it has shape %s; make a new optimiser", position,
          ints_text(shape_of(dense)), ints_text(shape_of(slot)));
  return arranged_like(slot, dense, dtype);
}

static void narrow_to_touched_rows(Prepared *prepared, OptimizerItem *item) {
  Tensor *grad = prepared->parameter->grad;
  Tensor *values = as_dtype(stored_values(grad), prepared->dense->dtype);
  prepared->touched = grad->sparse->rows;
  // A step without rows still counts, and kernels take nothing empty.
  if (values->numel == 0) {
    prepared->touched = new_zeros(INTS(1), DTYPE_INT64, grad->device);
    values = read_rows(values, prepared->touched);
  }
  prepared->touched_parameter = read_rows(prepared->dense, prepared->touched);
  item->parameter = prepared->touched_parameter->data;
  item->gradient = values->data;
  item->count = values->numel;
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (prepared->state[slot]) {
      prepared->touched_state[slot] = read_rows(prepared->state[slot], prepared->touched);
      item->state[slot] = prepared->touched_state[slot]->data;
    }
  }
}

static void write_touched_rows(const Prepared *prepared) {
  write_rows(prepared->dense, prepared->touched, prepared->touched_parameter, false);
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (prepared->state[slot]) {
      write_rows(prepared->state[slot], prepared->touched, prepared->touched_state[slot], false);
    }
  }
}

static OptimizerItem prepare(const OptimizerSettings *settings, Prepared *prepared, int position) {
  Tensor *parameter = prepared->parameter;
  const Tensor *steps = prepared->row[0];
  require_real(parameter, "a parameter");
  require_shape(parameter->grad, shape_of(parameter), "a gradient");
  REQUIRE(steps->dtype == DTYPE_INT64 && steps->numel == 1 && steps->device == DEVICE_CPU,
          "a step count must be one int64 on the CPU, not %s", tensor_text(steps));
  storage_wait(parameter->grad->storage);
  prepared->dense = tensor_is_dense(parameter) ? parameter : as_contiguous(parameter);
  OptimizerItem item = {.parameter = prepared->dense->data,
                        .count = parameter->numel,
                        .step = math_add(*(const int64_t *)steps->data, 1),
                        .has_new_momentum = !dtype_is_real(prepared->row[1 + STATE_MOMENTUM]->dtype)};
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (settings->uses[slot]) {
      prepared->state[slot] = prepare_slot(prepared->row[1 + slot], prepared->dense, position);
      item.state[slot] = prepared->state[slot]->data;
    }
  }
  if (parameter->grad->sparse) {
    narrow_to_touched_rows(prepared, &item);
  } else {
    item.gradient = arranged_like(parameter->grad, prepared->dense, parameter->dtype)->data;
  }
  tensor_begin_change(parameter);
  return item;
}

static void commit(const Prepared *prepared, const OptimizerItem *item) {
  if (prepared->touched) {
    write_touched_rows(prepared);
  }
  *(int64_t *)prepared->row[0]->data = item->step;
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (prepared->state[slot] == prepared->row[1 + slot]) {
      tensor_begin_change(prepared->state[slot]);
    } else if (prepared->state[slot]) {
      tensor_rebind(prepared->row[1 + slot], prepared->state[slot]);
      split_assign(&prepared->row[1 + slot]->split, prepared->parameter->split);
    }
  }
  if (prepared->dense != prepared->parameter) {
    run_copy(prepared->parameter, prepared->dense);
  }
}

static Tensor *run_step(const Call *call, OptimizerSettings settings) {
  Tensors parameters = tensors_of(call->args[ARG_PARAMETERS]);
  Tensors state = tensors_of(call->args[ARG_STATE]);
  REQUIRE(state.count == (int64_t)STATE_ROW * parameters.count, "state must hold %d tensors for each parameter",
          STATE_ROW);
  modes.subject = "step";
  settings.learning_rate = call->args[ARG_LR].number;
  settings.weight_decay = call->args[ARG_WEIGHT_DECAY].number;
  settings.maximize = call->args[ARG_MAXIMIZE].integer;

  Prepared *prepared = pool_allocate((size_t)parameters.count, sizeof(Prepared));
  OptimizerItem *items = pool_allocate((size_t)parameters.count, sizeof(OptimizerItem));
  int count = 0;
  for (int i = 0; i < parameters.count; i++) {
    // An empty share still counts the step and gets its state, as the other ranks' shares do.
    if (parameters.at[i]->grad && (parameters.at[i]->numel > 0 || is_split(parameters.at[i]))) {
      prepared[count] = (Prepared){.parameter = parameters.at[i], .row = state.at + (ptrdiff_t)STATE_ROW * i};
      items[count] = prepare(&settings, &prepared[count], i + 1);
      count++;
    }
  }
  for (int first = 0, end = 0; first < count; first = end) {
    const Tensor *leader = prepared[first].dense;
    if (leader->numel == 0) {
      end++;
      continue;
    }
    while (end < count && prepared[end].dense->numel > 0 && prepared[end].dense->dtype == leader->dtype &&
           prepared[end].dense->device == leader->device) {
      end++;
    }
    backend_for(leader->device)->optimizers->step(&settings, leader->dtype, items + first, end - first);
  }
  for (int i = 0; i < count; i++) {
    commit(&prepared[i], &items[i]);
  }
  return NULL;
}

static Tensor *sgd_step_forward(Call *call) {
  const Value *own = call->args + ARG_OWN;
  return run_step(call, (OptimizerSettings){.rule = RULE_SGD,
                                            .uses = {[STATE_MOMENTUM] = own[0].number != 0},
                                            .momentum = own[0].number,
                                            .dampening = own[1].number,
                                            .nesterov = own[2].integer});
}

OPERATOR(_sgd_step, INTERNAL, STEP_ARGUMENTS "Number momentum, Number dampening, Bool nesterov",
         "A step of stochastic gradient descent.", .flags = OP_ANY_DEVICES, .forward = sgd_step_forward,
         .split = split_ignores);

static Tensor *adam_step_forward(Call *call) {
  const Value *own = call->args + ARG_OWN;
  return run_step(call, (OptimizerSettings){.rule = RULE_ADAM,
                                            .uses = {true, true, [STATE_EXTRA] = own[3].integer},
                                            .momentum = own[0].number,
                                            .dampening = own[0].number,
                                            .square_decay = own[1].number,
                                            .epsilon = own[2].number,
                                            .decouples_decay = own[4].integer});
}

OPERATOR(_adam_step, INTERNAL, STEP_ARGUMENTS "Number beta1, Number beta2, Number eps, Bool amsgrad, Bool decoupled",
         "A step of Adam or AdamW.", .flags = OP_ANY_DEVICES, .forward = adam_step_forward, .split = split_ignores);

static Tensor *rmsprop_step_forward(Call *call) {
  const Value *own = call->args + ARG_OWN;
  return run_step(call, (OptimizerSettings){.rule = RULE_RMSPROP,
                                            .uses = {own[2].number != 0, true, [STATE_EXTRA] = own[3].integer},
                                            .square_decay = own[0].number,
                                            .epsilon = own[1].number,
                                            .momentum = own[2].number});
}

OPERATOR(_rmsprop_step, INTERNAL, STEP_ARGUMENTS "Number alpha, Number eps, Number momentum, Bool centered",
         "A step of RMSprop.", .flags = OP_ANY_DEVICES, .forward = rmsprop_step_forward, .split = split_ignores);

// Finite extremes mean finite elements, since a NaN wins both. The host waits for the device only once.
static bool gradients_are_finite_on(Device device, Tensors parameters) {
  Tensor *extremes = new_zeros(INTS(parameters.count, 2), DTYPE_FLOAT64, device);
  Array extreme = {.data = extremes->data, .dtype = DTYPE_FLOAT64};
  for (int d = 0; d < MAX_DIMS; d++) {
    extreme.shape[d] = 1;
  }
  for (int i = 0; i < parameters.count; i++) {
    Tensor *grad = parameters.at[i]->grad ? stored_values(parameters.at[i]->grad) : NULL;
    for (int side = 0; side < 2 && grad && grad->numel > 0; side++) {
      storage_wait(grad->storage);
      extreme.ndim = grad->ndim;
      backend_for(device)->reduce(side ? REDUCE_MAX : REDUCE_MIN, &extreme, &on_device(grad, device)->array, 1);
      extreme.data = (double *)extreme.data + 1;
    }
  }
  const double *found = on_device(extremes, DEVICE_CPU)->data;
  bool are_finite = true;
  for (int64_t i = 0; i < extremes->numel; i++) {
    are_finite &= isfinite(found[i]) != 0;
  }
  return are_finite;
}

static Tensor *gradients_are_finite_forward(Call *call) {
  add_result(call, value_from_boolean(gradients_are_finite_on(call->device, tensors_of(call->args[0]))));
  return NULL;
}

static bool split_are_finite(Call *call) {
  before_split_collective();
  run_on_shares(call, (Split){0});
  int64_t failures = !call->results[0].integer;
  all_reduce_counts(&failures, 1, even_partition(0));
  call->results[0].integer = failures == 0;
  return true;
}

OPERATOR(_gradients_are_finite, INTERNAL, "Tensors parameters", "Whether no gradient holds a NaN or an infinity.",
         .flags = OP_ANY_DEVICES, .forward = gradients_are_finite_forward, .split = split_are_finite);
