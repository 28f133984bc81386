// One optimiser step for a whole group of parameters.
//
// `state` holds, for each parameter in turn, the slots that the rule uses (kernels/math/optimizers.h), and then the
// master of a 16-bit one. A step moves them to the parameter's device, layout and arithmetic type. `steps` has each
// parameter's count, this step included. `gradient` stands in for a single parameter's own.
//
// With a sparse gradient, its rows of the parameter and the state are copied out, updated as if they were a whole
// parameter, and written back. The other rows neither move nor decay.
//
// A shard is updated with its own rows of a whole gradient, and state follows a parameter that was sharded since.
//
// Everything is checked and allocated before anything changes, so a step that fails can be run again.
#include "backend/optimizers.h"
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"
#include "dispatch/placement/rules.h"
#include "ops/sparse/sparse.h"

enum { ARG_PARAMETERS, ARG_GRADIENT, ARG_STATE, ARG_STEPS, ARG_LR, ARG_WEIGHT_DECAY, ARG_MAXIMIZE, ARG_OWN };

#define STEP_ARGUMENTS \
  "Tensors parameters, Tensor? gradient, Tensors? state, Ints steps, Number lr, Number weight_decay, Bool maximize, "

typedef struct Prepared {
  Tensor *parameter, *grad;
  Tensor *dense; // The parameter, or a copy if it has gaps.
  Tensor *given[STATE_SLOTS];
  Tensor *state[STATE_SLOTS]; // The given tensors, or copies that are arranged like `dense`.
  Tensor *touched;            // The rows of a sparse gradient, or NULL.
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

// The entries of other ranks' rows become blank.
static Tensor *own_entries(Tensor *sparse, const Tensor *shard) {
  const Partition *partition = shard->split.partition;
  Tensor *values = OP(clone, stored_values(sparse));
  Tensor *rows = OP(sub, sparse->sparse->rows, partition->share ? partition_position(partition, 0) : 0);
  Tensor *is_own = OP(logical_and, OP(ge, rows, 1), OP(le, rows, partition->share));
  return tensor_sparse(shape_of(shard), OP(mul, rows, is_own), values);
}

// A gradient or a slot, sharded or whole as the parameter is.
static Tensor *sharded_like(Tensor *tensor, const Tensor *parameter) {
  if (is_shard(tensor) && !(is_shard(parameter) && tensor->split.dim == parameter->split.dim)) {
    tensor = whole_of(tensor);
  }
  Tensor whole = whole_description(parameter);
  if (!is_shard(parameter) || is_split(tensor) || !ints_equal(shape_of(tensor), shape_of(&whole))) {
    return tensor;
  }
  if (tensor->sparse && parameter->split.dim == 0) {
    return own_entries(tensor, parameter);
  }
  return OP(clone, cut_share(tensor->sparse ? sparse_to_dense(tensor) : tensor, parameter->split));
}

static Tensor *prepare_slot(Tensor *slot, const Tensor *parameter, const Tensor *dense) {
  require_real(slot, "the optimiser's state");
  slot = sharded_like(slot, parameter);
  REQUIRE(ints_equal(shape_of(slot), shape_of(dense)),
          "a parameter has shape %s, but the optimiser's state for it has shape %s; make a new optimiser",
          ints_text(shape_of(dense)), ints_text(shape_of(slot)));
  Tensor *arranged = arranged_like(slot, dense, dtype_for_arithmetic(dense->dtype));
  tensor_begin_change(arranged);
  return arranged;
}

static void narrow_to_touched_rows(Prepared *prepared, OptimizerItem *item) {
  Tensor *grad = prepared->grad;
  REQUIRE(grad->device == prepared->dense->device, "a sparse gradient must be on its parameter's device");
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

static OptimizerItem prepare(Prepared *prepared, int64_t step) {
  Tensor *parameter = prepared->parameter;
  require_real(parameter, "a parameter");
  tensor_refuse_sparse(parameter);
  REQUIRE(prepared->grad, "a parameter has no gradient");
  require_current(prepared->grad);
  prepared->grad = sharded_like(prepared->grad, parameter);
  require_shape(prepared->grad, shape_of(parameter), "a gradient");
  storage_wait(prepared->grad->storage);
  prepared->dense = tensor_is_dense(parameter) ? parameter : as_contiguous(parameter);
  OptimizerItem item = {.parameter = prepared->dense->data, .count = parameter->numel, .step = step};
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (prepared->given[slot]) {
      prepared->state[slot] = prepare_slot(prepared->given[slot], parameter, prepared->dense);
      item.state[slot] = prepared->state[slot]->data;
    }
  }
  if (parameter->numel == 0) {
    item.gradient = NULL;
  } else if (prepared->grad->sparse) {
    narrow_to_touched_rows(prepared, &item);
  } else {
    item.gradient = arranged_like(prepared->grad, prepared->dense, parameter->dtype)->data;
  }
  tensor_begin_change(parameter);
  return item;
}

static void commit(const Prepared *prepared) {
  if (prepared->touched) {
    write_touched_rows(prepared);
  }
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (prepared->state[slot] != prepared->given[slot]) {
      tensor_rebind(prepared->given[slot], prepared->state[slot]);
      if (is_shard(prepared->parameter) || is_shard(prepared->given[slot])) {
        split_assign(&prepared->given[slot]->split, prepared->parameter->split);
      }
    }
  }
  if (prepared->dense != prepared->parameter) {
    run_copy(prepared->parameter, prepared->dense);
  }
}

// Takes one parameter's slots from the front of `state`.
static void take_slots(const OptimizerSettings *settings, Prepared *prepared, Tensors *state) {
  DType dtype = prepared->parameter->dtype;
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (slot == STATE_MASTER ? dtype != dtype_for_arithmetic(dtype) : settings->uses[slot]) {
      REQUIRE(state->count > 0, "state holds too few tensors");
      prepared->given[slot] = *state->at++;
      tensor_refuse_sparse(prepared->given[slot]);
      state->count--;
    }
  }
}

static Tensor *run_step(const Call *call, OptimizerSettings settings) {
  Tensors parameters = tensors_of(call->args[ARG_PARAMETERS]);
  Tensors state = tensors_of(call->args[ARG_STATE]);
  Ints steps = ints_of(call->args[ARG_STEPS]);
  Tensor *gradient = call->args[ARG_GRADIENT].tensor;
  REQUIRE(steps.count == parameters.count, "steps must hold a count for each parameter");
  modes.subject = "step";
  settings.learning_rate = call->args[ARG_LR].number;
  settings.weight_decay = call->args[ARG_WEIGHT_DECAY].number;
  settings.maximize = call->args[ARG_MAXIMIZE].integer;

  Prepared *prepared = pool_allocate((size_t)parameters.count, sizeof(Prepared));
  OptimizerItem *items = pool_allocate((size_t)parameters.count, sizeof(OptimizerItem));
  int count = 0;
  for (int i = 0; i < parameters.count; i++) {
    Tensor *parameter = parameters.at[i];
    prepared[count] = (Prepared){.parameter = parameter, .grad = gradient ? gradient : parameter->grad};
    take_slots(&settings, &prepared[count], &state);
    if (parameter->numel > 0 || is_shard(parameter)) {
      items[count] = prepare(&prepared[count], steps.at[i]);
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
    commit(&prepared[i]);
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
         "A step of stochastic gradient descent.", .flags = OP_ANY_DEVICES | OP_SPARSE, .forward = sgd_step_forward,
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
         "A step of Adam or AdamW.", .flags = OP_ANY_DEVICES | OP_SPARSE, .forward = adam_step_forward,
         .split = split_ignores);

static Tensor *rmsprop_step_forward(Call *call) {
  const Value *own = call->args + ARG_OWN;
  return run_step(call, (OptimizerSettings){.rule = RULE_RMSPROP,
                                            .uses = {own[2].number != 0, true, [STATE_EXTRA] = own[3].integer},
                                            .square_decay = own[0].number,
                                            .epsilon = own[1].number,
                                            .momentum = own[2].number});
}

OPERATOR(_rmsprop_step, INTERNAL, STEP_ARGUMENTS "Number alpha, Number eps, Number momentum, Bool centered",
         "A step of RMSprop.", .flags = OP_ANY_DEVICES | OP_SPARSE, .forward = rmsprop_step_forward,
         .split = split_ignores);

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
  Tensors parameters = tensors_of(call->args[0]);
  bool has_split = false;
  for (int i = 0; i < parameters.count; i++) {
    has_split |= is_split(parameters.at[i]->grad);
  }
  if (has_split) {
    before_split_collective();
  }
  int64_t failures = !gradients_are_finite_on(call->device, parameters);
  if (has_split) {
    all_reduce_counts(&failures, 1, even_partition(0));
  }
  add_result(call, value_from_boolean(failures == 0));
  return NULL;
}

OPERATOR(_gradients_are_finite, INTERNAL, "Tensors parameters", "Whether no gradient holds a NaN or an infinity.",
         .flags = OP_ANY_DEVICES, .forward = gradients_are_finite_forward, .split = split_ignores);
