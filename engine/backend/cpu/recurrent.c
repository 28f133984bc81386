// LSTM and GRU on the CPU.
//
// A sweep is one direction of one layer. It takes one large product for the inputs of all steps, and then for each step
// a product with the packed hidden weights and a pass over the gates. Backward turns the gates into their gradients in
// place, a step at a time, and gets all other gradients from them by large products.
#include "backend/recurrent.h"

#include <string.h>

#include "backend/cpu/matmul.h"
#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/linalg/matmul.h"
#include "kernels/cpu/nn/recurrent_gates.h"
#include "kernels/cpu/tile.h"

// Packing takes as long as a few products of a single row.
enum { FEWEST_STEPS_TO_PACK = 3, RESERVE_ALIGNMENT = 64 };

typedef struct Stack {
  const Recurrence *recurrence;
  DType dtype;
  int64_t steps, batch, size;
  int64_t gate_width;
  int64_t state_bytes, gate_bytes; // Of one step of one sweep.
  void *packed;                    // Room for one sweep's hidden weights, or NULL if packing does not pay.
} Stack;

// A sweep's part of the reserve. There is one state more than steps: the given one, before the step that comes first.
typedef struct Sweep {
  int index;
  bool is_reverse;
  const Array *const *parameters;
  char *gates, *hidden_gates, *hiddens, *cells;
} Sweep;

static bool is_lstm(const Stack *stack) { return stack->recurrence->kind == CELL_LSTM; }
static int64_t aligned(int64_t bytes) {
  return (bytes + RESERVE_ALIGNMENT - 1) / RESERVE_ALIGNMENT * RESERVE_ALIGNMENT;
}

static Stack stack_of(const Recurrence *recurrence) {
  const Array *input = recurrence->first.sequence;
  int64_t size = recurrence->hidden_size, gates = cell_gate_count(recurrence->kind);
  int64_t state_bytes = input->shape[1] * size * dtype_size(input->dtype);
  return (Stack){recurrence,          input->dtype, input->shape[0], input->shape[1], size, gates * size, state_bytes,
                 gates * state_bytes, NULL};
}

// ---- The reserve: each sweep's gates and states, then the outputs of all layers but the last ----

static int64_t all_gates_bytes(const Stack *stack) { return aligned(stack->steps * stack->gate_bytes); }
static int64_t all_states_bytes(const Stack *stack) { return aligned((stack->steps + 1) * stack->state_bytes); }

static int64_t sweep_bytes(const Stack *stack) {
  return all_gates_bytes(stack) + all_states_bytes(stack) +
         (is_lstm(stack) ? all_states_bytes(stack) : all_gates_bytes(stack));
}

static int64_t output_bytes(const Stack *stack) {
  return aligned(stack->steps * stack->recurrence->directions * stack->state_bytes);
}

static int64_t output_offset(const Stack *stack, int layer) {
  return stack->recurrence->layers * stack->recurrence->directions * sweep_bytes(stack) + layer * output_bytes(stack);
}

static int64_t reserve_bytes(const Recurrence *recurrence) {
  Stack stack = stack_of(recurrence);
  return output_offset(&stack, recurrence->layers - 1);
}

static Sweep sweep_at(const Stack *stack, int layer, int direction) {
  int index = layer * stack->recurrence->directions + direction;
  char *gates = (char *)stack->recurrence->reserve + index * sweep_bytes(stack);
  char *hiddens = gates + all_gates_bytes(stack), *rest = hiddens + all_states_bytes(stack);
  return (Sweep){index,
                 direction == 1,
                 stack->recurrence->parameters[index].at,
                 gates,
                 is_lstm(stack) ? gates : rest,
                 hiddens,
                 is_lstm(stack) ? rest : NULL};
}

// ---- Matrices ----

static Array matrix(const Stack *stack, void *data, int64_t rows, int64_t columns) {
  return (Array){data, stack->dtype, 3, {1, rows, columns}, {0, columns, 1}};
}

static Array over_steps(const Stack *stack, void *data, int64_t columns) {
  return matrix(stack, data, stack->steps * stack->batch, columns);
}

static Array matrix_of(const Stack *stack, const Array *weight) {
  return matrix(stack, weight->data, weight->shape[0], weight->shape[1]);
}

static Array transposed(Array source) {
  return (Array){
      source.data, source.dtype, 3, {1, source.shape[2], source.shape[1]}, {0, source.stride[2], source.stride[1]}};
}

static void multiply(Array output, Array left, Array right, bool accumulate) {
  cpu_matmul(&output, &left, &right, accumulate);
}

static Array input_of_layer(const Stack *stack, int layer) {
  const Recurrence *recurrence = stack->recurrence;
  return layer == 0 ? over_steps(stack, recurrence->first.sequence->data, recurrence->first.sequence->shape[2])
                    : over_steps(stack, (char *)recurrence->reserve + output_offset(stack, layer - 1),
                                 recurrence->directions * stack->size);
}

// The hidden weights, as each step multiplies by them.
typedef struct StepWeights {
  Array matrix;
  PackedMatrix packed;
} StepWeights;

static void allocate_packed_weights(Stack *stack, Array weights) {
  stack->packed =
      stack->steps >= FEWEST_STEPS_TO_PACK ? allocator_scratch(DEVICE_CPU, packed_matrix_bytes(&weights)) : NULL;
}

static StepWeights step_weights(const Stack *stack, Array weights) {
  return (StepWeights){weights, stack->packed ? pack_matrix(stack->packed, &weights) : (PackedMatrix){0}};
}

static void multiply_step(const Stack *stack, void *output, const void *left, StepWeights *weights, bool accumulate) {
  Array results = matrix(stack, output, stack->batch, weights->matrix.shape[2]);
  Array rows = matrix(stack, (void *)left, stack->batch, weights->matrix.shape[1]);
  if (stack->packed) {
    matmul_packed(&results, &rows, &weights->packed, accumulate);
    weights->packed.runs_backwards = !weights->packed.runs_backwards;
  } else {
    multiply(results, rows, weights->matrix, accumulate);
  }
}

// ---- Steps ----

// The step that a sweep takes after `done` others.
static GateStep step_at(const Stack *stack, const Sweep *sweep, int64_t done, void *output) {
  int64_t step = sweep->is_reverse ? stack->steps - 1 - done : done,
          stride = stack->recurrence->directions * stack->size;
  int64_t before = (step + sweep->is_reverse) * stack->state_bytes,
          after = (step + !sweep->is_reverse) * stack->state_bytes;
  return (GateStep){.dtype = stack->dtype,
                    .rows = stack->batch,
                    .size = stack->size,
                    .gates = sweep->gates + step * stack->gate_bytes,
                    .hidden_gates = sweep->hidden_gates + step * stack->gate_bytes,
                    .previous_hidden = sweep->hiddens + before,
                    .previous_cell = sweep->cells ? sweep->cells + before : NULL,
                    .hidden = sweep->hiddens + after,
                    .cell = sweep->cells ? sweep->cells + after : NULL,
                    .output = (char *)output + (step * stack->batch * stride + sweep->is_reverse * stack->size) *
                                                   dtype_size(stack->dtype),
                    .output_stride = stride};
}

static void read_state(const Stack *stack, const Sweep *sweep, const void *place, const Array *states) {
  if (place && states) {
    memcpy((void *)place, (const char *)states->data + sweep->index * stack->state_bytes, stack->state_bytes);
  } else if (place) {
    memset((void *)place, 0, stack->state_bytes);
  }
}

static void write_state(const Stack *stack, const Sweep *sweep, const Array *states, const void *place) {
  if (place && states) {
    memcpy((char *)states->data + sweep->index * stack->state_bytes, place, stack->state_bytes);
  }
}

// ---- Forward ----

static void sweep_forward(const Stack *stack, const Sweep *sweep, Array input, void *output, const RecurrentEnd *last,
                          const void *no_bias) {
  const Array *const *parameters = sweep->parameters;
  multiply(over_steps(stack, sweep->gates, stack->gate_width), input,
           transposed(matrix_of(stack, parameters[INPUT_WEIGHT])), false);
  StepWeights weights = step_weights(stack, transposed(matrix_of(stack, parameters[HIDDEN_WEIGHT])));
  GateStep step = step_at(stack, sweep, 0, output);
  read_state(stack, sweep, step.previous_hidden, stack->recurrence->first.hidden);
  read_state(stack, sweep, step.previous_cell, stack->recurrence->first.cell);
  for (int64_t done = 0; done < stack->steps; done++) {
    step = step_at(stack, sweep, done, output);
    step.input_bias = parameters[INPUT_BIAS] ? parameters[INPUT_BIAS]->data : no_bias;
    step.hidden_bias = parameters[HIDDEN_BIAS] ? parameters[HIDDEN_BIAS]->data : no_bias;
    multiply_step(stack, step.hidden_gates, step.previous_hidden, &weights, is_lstm(stack));
    (is_lstm(stack) ? lstm_gates : gru_gates)(&step);
  }
  write_state(stack, sweep, last->hidden, step.hidden);
  write_state(stack, sweep, last->cell, step.cell);
}

static void forward(const RecurrentEnd *last, const Recurrence *recurrence) {
  Stack stack = stack_of(recurrence);
  allocate_packed_weights(&stack, transposed(matrix_of(&stack, recurrence->parameters->at[HIDDEN_WEIGHT])));
  const void *no_bias = pool_allocate((size_t)stack.gate_width, (size_t)dtype_size(stack.dtype));
  for (int layer = 0; layer < recurrence->layers; layer++) {
    void *output = layer == recurrence->layers - 1 ? last->sequence->data : input_of_layer(&stack, layer + 1).data;
    for (int direction = 0; direction < recurrence->directions; direction++) {
      Sweep sweep = sweep_at(&stack, layer, direction);
      sweep_forward(&stack, &sweep, input_of_layer(&stack, layer), output, last, no_bias);
    }
  }
}

// ---- Backward ----

static void sweep_backward(const Stack *stack, const Sweep *sweep, void *output_grad,
                           const RecurrentGradients *gradients, char *state_grads) {
  StepWeights weights = step_weights(stack, matrix_of(stack, sweep->parameters[HIDDEN_WEIGHT]));
  char *cell_grad = is_lstm(stack) ? state_grads + stack->state_bytes : NULL;
  read_state(stack, sweep, state_grads, gradients->last.hidden);
  read_state(stack, sweep, cell_grad, gradients->last.cell);
  for (int64_t done = stack->steps - 1; done >= 0; done--) {
    GateStep step = step_at(stack, sweep, done, output_grad);
    step.hidden_grad = state_grads;
    step.cell_grad = cell_grad;
    (is_lstm(stack) ? lstm_gate_gradients : gru_gate_gradients)(&step);
    if (done > 0 || gradients->first.hidden) {
      multiply_step(stack, state_grads, step.hidden_gates, &weights, true);
    }
  }
  write_state(stack, sweep, gradients->first.hidden, state_grads);
  write_state(stack, sweep, gradients->first.cell, cell_grad);
}

// `bias_grad` may be NULL.
static void weight_gradients(const Stack *stack, const Array *weight_grad, const Array *bias_grad, Array gates,
                             Array input) {
  Array output = matrix_of(stack, weight_grad), left = transposed(gates);
  if (bias_grad) {
    cpu_matmul_and_row_sums(&output, bias_grad, &left, &input);
  } else {
    multiply(output, left, input, false);
  }
}

static void parameter_gradients(const Stack *stack, const Sweep *sweep, Array input, const Array *const *grads) {
  Array gates = over_steps(stack, sweep->gates, stack->gate_width);
  Array hidden_gates = over_steps(stack, sweep->hidden_gates, stack->gate_width);
  Array previous = over_steps(stack, sweep->hiddens + sweep->is_reverse * stack->state_bytes, stack->size);
  weight_gradients(stack, grads[INPUT_WEIGHT], grads[INPUT_BIAS], gates, input);
  weight_gradients(stack, grads[HIDDEN_WEIGHT], is_lstm(stack) ? NULL : grads[HIDDEN_BIAS], hidden_gates, previous);
  if (grads[INPUT_BIAS] && is_lstm(stack)) {
    repeat_row(grads[HIDDEN_BIAS]->data, 1, grads[INPUT_BIAS]);
  }
}

static void backward(const RecurrentGradients *gradients, const Array *output, const Recurrence *recurrence) {
  (void)output;
  Stack stack = stack_of(recurrence);
  allocate_packed_weights(&stack, matrix_of(&stack, recurrence->parameters->at[HIDDEN_WEIGHT]));
  char *state_grads = allocator_scratch(DEVICE_CPU, 2 * stack.state_bytes);
  // One buffer serves between all layers: both sweeps have read it before their products overwrite it.
  void *between = recurrence->layers > 1 ? allocator_scratch(DEVICE_CPU, output_bytes(&stack)) : NULL;
  for (int layer = recurrence->layers - 1; layer >= 0; layer--) {
    void *output_grad = layer == recurrence->layers - 1 ? gradients->last.sequence->data : between;
    for (int direction = 0; direction < recurrence->directions; direction++) {
      Sweep sweep = sweep_at(&stack, layer, direction);
      sweep_backward(&stack, &sweep, output_grad, gradients, state_grads);
    }
    Array input = input_of_layer(&stack, layer), input_grad = input;
    input_grad.data = layer > 0 ? between : gradients->first.sequence ? gradients->first.sequence->data : NULL;
    for (int direction = 0; direction < recurrence->directions; direction++) {
      Sweep sweep = sweep_at(&stack, layer, direction);
      if (input_grad.data) {
        multiply(input_grad, over_steps(&stack, sweep.gates, stack.gate_width),
                 matrix_of(&stack, sweep.parameters[INPUT_WEIGHT]), direction > 0);
      }
      if (gradients->parameters) {
        parameter_gradients(&stack, &sweep, input, gradients->parameters[sweep.index].at);
      }
    }
  }
}

const RecurrentKernels cpu_recurrent = {.reserve_bytes = reserve_bytes, .forward = forward, .backward = backward};
