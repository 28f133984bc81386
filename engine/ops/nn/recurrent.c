// LSTM, GRU and the plain RNN.
//
// `recurrent` checks its arguments and calls `recurrent_layers`, a fused operator on time-major sequences. Dropout
// stays outside that, since its reference form runs again for a second derivative and must draw nothing.
#include "ops/nn/recurrent.h"

#include <inttypes.h>

#include "core/shard.h"
#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

enum { BATCH_FIRST = STACK_ARGUMENT_COUNT, DROPOUT, LENGTHS };

static const char *const KIND_NAMES[] = {
    [CELL_LSTM] = "LSTM", [CELL_GRU] = "GRU", [CELL_TANH] = "RNN", [CELL_RELU] = "RNN"};

static bool has_gates(const Value *args) { return args[KIND].integer < CELL_TANH; }

// ---- The reference form ----

static Tensor *const *pieces_of(Tensor *tensor, int64_t length, int dim) {
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, split, tensor, length, dim);
  return results[0].tensors;
}

static State lstm_step(Tensor *from_input, Tensor *from_hidden, State state) {
  Tensor *const *gates = pieces_of(OP(add, from_input, from_hidden), state.hidden->shape[2], 2);
  Tensor *kept = OP(mul, OP(sigmoid, gates[1]), state.cell);
  Tensor *input_gate = OP(sigmoid, gates[0]);
  Tensor *cell = OP(add, kept, OP(mul, input_gate, OP(tanh, gates[2])));
  Tensor *output_gate = OP(sigmoid, gates[3]);
  return (State){OP(mul, output_gate, OP(tanh, cell)), cell};
}

static State gru_step(Tensor *from_input, Tensor *from_hidden, State state) {
  Tensor *const *inputs = pieces_of(from_input, state.hidden->shape[2], 2);
  Tensor *const *hiddens = pieces_of(from_hidden, state.hidden->shape[2], 2);
  Tensor *reset = OP(sigmoid, OP(add, inputs[0], hiddens[0]));
  Tensor *update = OP(sigmoid, OP(add, inputs[1], hiddens[1]));
  Tensor *candidate = OP(tanh, OP(add, inputs[2], OP(mul, reset, hiddens[2])));
  return (State){OP(add, candidate, OP(mul, update, OP(sub, state.hidden, candidate))), NULL};
}

static State next_state(int64_t kind, Tensor *from_input, Tensor *from_hidden, State state) {
  switch (kind) {
  case CELL_LSTM:
    return lstm_step(from_input, from_hidden, state);
  case CELL_GRU:
    return gru_step(from_input, from_hidden, state);
  case CELL_TANH:
    return (State){OP(tanh, OP(add, from_input, from_hidden)), NULL};
  default:
    return (State){OP(relu, OP(add, from_input, from_hidden)), NULL};
  }
}

static Tensor *first_state(const Value *args, int arg, int index) {
  const Tensor *input = args[INPUT].tensor;
  return is_given(args[arg]) ? OP(narrow, args[arg], 0, index, 1)
                             : new_zeros(INTS(1, input->shape[1], hidden_size_of(args)), input->dtype, input->device);
}

// Runs one direction of one layer, and returns its output.
static Tensor *sweep_reference(const Value *args, int index, Tensor *input, State *state) {
  Tensor *const *weights = args[WEIGHTS].tensors + index * weights_per_cell(args);
  bool has_bias = weights_per_cell(args) > INPUT_BIAS, is_lstm = args[KIND].integer == CELL_LSTM;
  int steps = (int)input->shape[0];
  Tensor *const *projected =
      pieces_of(OP(linear, input, weights[INPUT_WEIGHT], has_bias ? weights[INPUT_BIAS] : NULL), 1, 0);
  Tensor **outputs = new_list(steps);
  *state = (State){first_state(args, HIDDEN, index), is_lstm ? first_state(args, CELL, index) : NULL};
  for (int done = 0; done < steps; done++) {
    int step = index % directions_of(args) ? steps - 1 - done : done;
    Tensor *from_hidden = OP(linear, state->hidden, weights[HIDDEN_WEIGHT], has_bias ? weights[HIDDEN_BIAS] : NULL);
    *state = next_state(args[KIND].integer, projected[step], from_hidden, *state);
    outputs[step] = state->hidden;
  }
  return OP(cat, ((Tensors){outputs, steps}), 0);
}

typedef Tensor *Sweep(const Value *args, int index, Tensor *input, State *state);

static Tensor *sweep_layers(Call *call, Sweep *sweep) {
  const Value *args = call->args;
  int cells = cell_count(args), directions = directions_of(args);
  Tensor *sequence = args[INPUT].tensor, *outputs[2], **hiddens = new_list(cells), **last_cells = new_list(cells);
  for (int index = 0; index < cells; index++) {
    State state;
    outputs[index % directions] = sweep(args, index, sequence, &state);
    hiddens[index] = state.hidden;
    last_cells[index] = state.cell;
    if (index % directions == directions - 1) {
      sequence = joined(outputs, directions, 2);
    }
  }
  add_result(call, VALUE(OP(cat, ((Tensors){hiddens, cells}), 0)));
  if (args[KIND].integer == CELL_LSTM) {
    add_result(call, VALUE(OP(cat, ((Tensors){last_cells, cells}), 0)));
  }
  return sequence;
}

static Tensor *layers_reference(Call *call) { return sweep_layers(call, sweep_reference); }

// ---- Sequences that are too long for the kernels ----

// NULL if the back end has none for these layers.
static const RecurrentKernels *kernels_for(const Value *args) {
  return has_gates(args) ? backend_for(args[INPUT].tensor->device)->recurrent : NULL;
}

static bool is_too_long(const Value *args) {
  const RecurrentKernels *kernels = kernels_for(args);
  return kernels && kernels->most_steps && args[INPUT].tensor->shape[0] > kernels->most_steps;
}

static Tensor *sweep_in_pieces(const Value *args, int index, Tensor *input, State *state) {
  Tensors weights = {args[WEIGHTS].tensors + index * weights_per_cell(args), weights_per_cell(args)};
  bool is_reverse = index % directions_of(args), is_lstm = args[KIND].integer == CELL_LSTM;
  int64_t length = kernels_for(args)->most_steps;
  int count = (int)((input->shape[0] + length - 1) / length);
  Tensor *const *pieces = pieces_of(is_reverse ? OP(flip, input, INTS(0)) : input, length, 0);
  Tensor **outputs = new_list(count);
  *state = (State){first_state(args, HIDDEN, index), is_lstm ? first_state(args, CELL, index) : NULL};
  for (int i = 0; i < count; i++) {
    Value results[DDP_MAX_RESULTS];
    outputs[i] =
        OP_RESULTS(results, _recurrent_layers, pieces[i], state->hidden, state->cell, weights, args[KIND], 1, false);
    *state = (State){results[1].tensor, is_lstm ? results[2].tensor : NULL};
  }
  Tensor *output = joined(outputs, count, 0);
  return is_reverse ? OP(flip, output, INTS(0)) : output;
}

static Tensor *layers_composite(Call *call) {
  return sweep_layers(call, is_too_long(call->args) ? sweep_in_pieces : sweep_reference);
}

// ---- The fused form ----

enum { SAVED_OUTPUT, SAVED_RESERVE };

static bool layers_are_fused(const Call *call) {
  return kernels_for(call->args) && call->args[INPUT].tensor->numel > 0 && !is_too_long(call->args);
}

static const Array *dense_array(Tensor *tensor) { return array_or_null(as_contiguous(tensor)); }

static const CellParameters *parameters_of(const Value *args, Tensor *const *weights) {
  CellParameters *parameters = pool_allocate((size_t)cell_count(args), sizeof *parameters);
  for (int i = 0, each = weights_per_cell(args); i < args[WEIGHTS].count; i++) {
    parameters[i / each].at[i % each] = dense_array(weights[i]);
  }
  return parameters;
}

static Recurrence recurrence_of(const Value *args, Tensor *input, State state, Tensor *const *weights) {
  return (Recurrence){.kind = (CellKind)args[KIND].integer,
                      .layers = (int)args[LAYERS].integer,
                      .directions = directions_of(args),
                      .hidden_size = weights[HIDDEN_WEIGHT]->shape[1],
                      .first = {dense_array(input), dense_array(state.hidden), dense_array(state.cell)},
                      .parameters = parameters_of(args, weights),
                      .is_training = true};
}

static Tensor *layers_forward(Call *call) {
  const Value *args = call->args;
  const RecurrentKernels *kernels = backend_for(call->device)->recurrent;
  Tensor *input = args[INPUT].tensor;
  Recurrence recurrence =
      recurrence_of(args, input, (State){args[HIDDEN].tensor, args[CELL].tensor}, args[WEIGHTS].tensors);
  recurrence.is_training = call->recording;
  int64_t steps = input->shape[0], batch = input->shape[1], size = recurrence.hidden_size;
  Tensor *output = tensor_empty(INTS(steps, batch, recurrence.directions * size), input->dtype, call->device);
  Tensor *hidden = tensor_empty(INTS(cell_count(args), batch, size), input->dtype, call->device);
  Tensor *cell = recurrence.kind == CELL_LSTM ? tensor_empty_like(hidden, input->dtype) : NULL;
  Tensor *reserve = tensor_empty(INTS(kernels->reserve_bytes(&recurrence)), DTYPE_UINT8, call->device);
  recurrence.reserve = reserve->data;
  recurrence.reserve_bytes = reserve->numel;
  kernels->forward(&(RecurrentEnd){&output->array, &hidden->array, array_or_null(cell)}, &recurrence);
  save(call, SAVED_OUTPUT, output);
  save(call, SAVED_RESERVE, reserve);
  add_result(call, VALUE(hidden));
  if (cell) {
    add_result(call, VALUE(cell));
  }
  return output;
}

// In the kernels' dtype: under autocast, the form of a 16-bit argument may be float32.
static Tensor *new_gradient(const Backward *back, int arg, int item) {
  const Form *form = item_form(back, arg, item);
  Tensor *grad = tensor_empty(form_shape(form), saved(back, SAVED_OUTPUT)->dtype, form->device);
  give_item(back, arg, item, grad);
  return grad;
}

static const Array *gradient_if_needed(const Backward *back, int arg) {
  return needs(back, arg) ? &new_gradient(back, arg, 0)->array : NULL;
}

static const CellParameters *weight_gradients(const Backward *back) {
  int count = back->args[WEIGHTS].count;
  bool is_needed = false;
  for (int i = 0; i < count; i++) {
    is_needed |= needs_item(back, WEIGHTS, i);
  }
  if (!is_needed) {
    return NULL;
  }
  Tensor **grads = new_list(count);
  for (int i = 0; i < count; i++) {
    grads[i] = new_gradient(back, WEIGHTS, i);
  }
  return parameters_of(back->args, grads);
}

static void layers_backward(const Backward *back) {
  Tensor **weights = new_list(back->args[WEIGHTS].count);
  for (int i = 0; i < back->args[WEIGHTS].count; i++) {
    weights[i] = saved_item(back, WEIGHTS, i);
  }
  State first = {saved_arg(back, HIDDEN), saved_arg(back, CELL)};
  Recurrence recurrence = recurrence_of(back->args, saved_arg(back, INPUT), first, weights);
  Tensor *output = saved(back, SAVED_OUTPUT), *reserve = saved(back, SAVED_RESERVE);
  reserve = back->step->retains_graph ? OP(clone, reserve) : reserve;
  recurrence.reserve = reserve->data;
  recurrence.reserve_bytes = reserve->numel;
  Tensor *output_grad = back->grad ? back->grad : new_zeros(shape_of(output), output->dtype, output->device);
  RecurrentGradients gradients = {
      .last = {dense_array(output_grad), dense_array(back->grads[1]),
               recurrence.kind == CELL_LSTM ? dense_array(back->grads[2]) : NULL},
      .first = {gradient_if_needed(back, INPUT), gradient_if_needed(back, HIDDEN), gradient_if_needed(back, CELL)},
      .parameters = weight_gradients(back)};
  backend_for(output->device)->recurrent->backward(&gradients, &output->array, &recurrence);
  tensor_begin_change(reserve);
}

OPERATOR(_recurrent_layers, INTERNAL, STACK_SIGNATURE,
         "Recurrent layers on (T, N, features), in a dtype that their kernels take.", .composite = layers_composite,
         .forward = layers_forward, .backward = layers_backward, .is_fused = layers_are_fused);

OPERATOR(_recurrent_reference, INTERNAL, STACK_SIGNATURE, "recurrent_layers, a step at a time from other operators.",
         .composite = layers_reference);

// ---- What the layers call ----

static void check_weights(const Value *args) {
  static const char *const names[] = {"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
  int64_t count = args[WEIGHTS].count, layers = args[LAYERS].integer, directions = directions_of(args);
  REQUIRE(layers > 0 && layers <= count && (count == 2 * layers * directions || count == 4 * layers * directions),
          "%" PRId64 " weights do not make %" PRId64 " layers", count, layers);
  Tensor *const *weights = args[WEIGHTS].tensors;
  require_real(weights[INPUT_WEIGHT], "weight_ih_l0");
  require_ndim(weights[INPUT_WEIGHT], 2, "weight_ih_l0");
  require_ndim(weights[HIDDEN_WEIGHT], 2, "weight_hh_l0");
  int64_t size = hidden_size_of(args), gates = has_gates(args) ? cell_gate_count((CellKind)args[KIND].integer) : 1;
  REQUIRE(size > 0 && size <= INT32_MAX, "weight_hh_l0 cannot have shape %s",
          ints_text(shape_of(weights[HIDDEN_WEIGHT])));
  for (int i = 0, each = weights_per_cell(args); i < count; i++) {
    int role = i % each, index = i / each;
    int64_t features = index < directions ? weights[INPUT_WEIGHT]->shape[1] : directions * size;
    int64_t sizes[] = {gates * size, role == INPUT_WEIGHT ? features : size};
    Ints shape = {sizes, role < INPUT_BIAS ? 2 : 1};
    if (!ints_equal(shape_of(weights[i]), shape) || weights[i]->dtype != weights[0]->dtype) {
      const char *name =
          pool_format("%s_l%" PRId64 "%s", names[role], index / directions, index % directions ? "_reverse" : "");
      require_shape(weights[i], shape, name);
      require_dtype(weights[i], weights[0]->dtype, name);
    }
  }
}

// Returns the input as (T, N, features).
static Tensor *checked_input(const Value *args) {
  Tensor *input = args[INPUT].tensor;
  const Tensor *weight = args[WEIGHTS].tensors[INPUT_WEIGHT];
  REQUIRE((input->ndim == 2 || input->ndim == 3) && input->shape[input->ndim - 1] == weight->shape[1],
          "the input must have shape (%s, %" PRId64 ") or (steps, %" PRId64 "), not %s",
          args[BATCH_FIRST].integer ? "batch, steps" : "steps, batch", weight->shape[1], weight->shape[1],
          ints_text(shape_of(input)));
  REQUIRE(input->dtype == weight->dtype, "the input is %s, but the weights are %s; convert one of them with :to(dtype)",
          dtype_name(input->dtype), dtype_name(weight->dtype));
  Tensor *sequence = input->ndim == 2            ? OP(unsqueeze, input, 1)
                     : args[BATCH_FIRST].integer ? OP(transpose, input, 0, 1)
                                                 : input;
  REQUIRE(sequence->shape[0] > 0 && sequence->shape[0] <= INT32_MAX,
          "the input %s has %" PRId64 " steps, but needs from 1 to 2^31 - 1", ints_text(shape_of(input)),
          sequence->shape[0]);
  return sequence;
}

// Returns a state as (L * D, N, H), or NULL.
static Tensor *checked_state(const Value *args, int arg, int64_t batch) {
  Tensor *state = args[arg].tensor;
  if (!state) {
    return NULL;
  }
  const char *name = arg == HIDDEN ? "the hidden state" : "the cell state";
  const Tensor *input = args[INPUT].tensor;
  int64_t cells = cell_count(args), size = hidden_size_of(args);
  Ints shape = input->ndim == 3 ? INTS(cells, batch, size) : INTS(cells, size);
  REQUIRE(ints_equal(shape_of(state), shape),
          "%s must have shape %s (layers * directions, %shidden_size) for the input %s, not %s", name, ints_text(shape),
          input->ndim == 3 ? "batch, " : "", ints_text(shape_of(input)), ints_text(shape_of(state)));
  require_dtype(state, input->dtype, name);
  return input->ndim == 3 ? state : OP(unsqueeze, state, 1);
}

// Rounding to 16 bits at each step piles up along the sequence, so it is done only where it buys tensor cores.
static DType working_dtype(const Value *args) {
  DType dtype = args[INPUT].tensor->dtype;
  const RecurrentKernels *kernels = dtype_size(dtype) == 2 ? kernels_for(args) : NULL;
  return kernels && kernels->accepts_16bit && kernels->accepts_16bit(dtype) ? dtype : dtype_for_arithmetic(dtype);
}

static Tensor *converted(Tensor *tensor, DType dtype) { return tensor ? OP(to, tensor, dtype) : NULL; }

static Tensor *part_of(Tensor *state, int first, int count) {
  return !state || count == state->shape[0] ? state : OP(narrow, state, 0, first, count);
}

static Tensor *like_input(Tensor *result, const Tensor *input) {
  return OP(to, input->ndim == 2 ? OP(squeeze, result, 1) : result, input->dtype);
}

static Tensor *recurrent_composite(Call *call) {
  const Value *args = call->args;
  modes.subject = KIND_NAMES[args[KIND].integer];
  check_weights(args);
  REQUIRE(args[KIND].integer == CELL_LSTM || !is_given(args[CELL]), "there is no cell state");
  DType dtype = working_dtype(args);
  Tensor *input = args[INPUT].tensor, *sequence = converted(checked_input(args), dtype);
  Tensor *hidden = converted(checked_state(args, HIDDEN, sequence->shape[1]), dtype);
  Tensor *cell = converted(checked_state(args, CELL, sequence->shape[1]), dtype);
  Tensor **weights = new_list(args[WEIGHTS].count);
  for (int i = 0; i < args[WEIGHTS].count; i++) {
    weights[i] = converted(args[WEIGHTS].tensors[i], dtype);
    // Backward would gather a shard for each segment, and ranks have different numbers of those.
    if (call->arg_count > LENGTHS && call->recording && gathered_of(weights[i]->storage)) {
      weights[i] = OP(clone, weights[i]);
    }
  }
  Tensor *lengths = call->arg_count > LENGTHS && sequence->shape[1] > 0 ? args[LENGTHS].tensor : NULL;
  int parts = args[DROPOUT].number != 0 || (lengths && directions_of(args) == 2) ? (int)args[LAYERS].integer : 1;
  int cells = cell_count(args) / parts, count = args[WEIGHTS].count / parts;
  Tensor **hiddens = new_list(parts), **last_cells = new_list(parts);
  for (int part = 0; part < parts; part++) {
    Value results[DDP_MAX_RESULTS];
    if (part > 0 && args[DROPOUT].number != 0) {
      sequence = OP(dropout, mark_split(sequence, (Split){call->split.partition, 1}), args[DROPOUT]);
    }
    State first = {part_of(hidden, part * cells, cells), part_of(cell, part * cells, cells)};
    Tensors own = {weights + part * count, count};
    int64_t layers = args[LAYERS].integer / parts;
    sequence = lengths ? OP_RESULTS(results, _recurrent_layers_by_length, sequence, first.hidden, first.cell, own,
                                    args[KIND], layers, args[BIDIRECTIONAL], lengths)
                       : OP_RESULTS(results, _recurrent_layers, sequence, first.hidden, first.cell, own, args[KIND],
                                    layers, args[BIDIRECTIONAL]);
    hiddens[part] = results[1].tensor;
    last_cells[part] = results[2].tensor;
  }
  add_result(call, VALUE(like_input(joined(hiddens, parts, 0), input)));
  if (args[KIND].integer == CELL_LSTM) {
    add_result(call, VALUE(like_input(joined(last_cells, parts, 0), input)));
  }
  sequence = like_input(sequence, input);
  return input->ndim == 3 && args[BATCH_FIRST].integer ? OP(transpose, sequence, 0, 1) : sequence;
}

static bool split_recurrent(Call *call) {
  Split split = {NULL, call->args[BATCH_FIRST].integer ? 0 : 1};
  for (int arg = CELL; arg >= INPUT; arg--) {
    if (ARG(arg) && ARG(arg)->ndim != 3) {
      return false;
    }
    // A state may be split along its layers, where a wrapped model took them for the batch. Aligning mends that.
    if (is_split(ARG(arg)) && ARG(arg)->split.dim == (arg == INPUT ? split.dim : 1)) {
      split.partition = ARG(arg)->split.partition;
    } else if (arg == INPUT && is_split(ARG(arg))) {
      return false;
    }
  }
  if (!split.partition) {
    return false;
  }
  Split of_state = {split.partition, 1};
  align_argument(call, INPUT, split);
  align_argument(call, HIDDEN, of_state);
  align_argument(call, CELL, of_state);
  align_argument(call, WEIGHTS, (Split){NULL, NO_DIM});
  if (call->arg_count > LENGTHS) {
    align_argument(call, LENGTHS, (Split){split.partition, 0});
  }
  run_on_shares(call, split);
  for (int r = 0; r < call->result_count; r++) {
    mark_result(call, r, r == 0 ? split : of_state);
  }
  return true;
}

OPERATOR(_recurrent, INTERNAL, STACK_SIGNATURE ", Bool batch_first, Number dropout",
         "The output and the last states of recurrent layers.", .flags = OP_AUTOCAST_BFLOAT16,
         .composite = recurrent_composite, .split = split_recurrent);

OPERATOR(_recurrent_by_length, INTERNAL, STACK_SIGNATURE ", Bool batch_first, Number dropout, Tensor lengths",
         "The same on the first `lengths` steps of each sequence, which are given on the CPU.",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_ANY_DEVICES, .composite = recurrent_composite, .split = split_recurrent);
