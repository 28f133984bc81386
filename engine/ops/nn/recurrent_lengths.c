// Recurrent layers on a padded batch whose sequences differ in length.
//
// With the longest sequence first, the steps fall into segments in each of which the same first sequences go on. Each
// segment is one call of `recurrent_layers`, so no work is spent on padding.
#include <inttypes.h>

#include "dispatch/kernel_calls.h"
#include "ops/nn/recurrent.h"

enum { LENGTHS = STACK_ARGUMENT_COUNT };

typedef struct Segments {
  int count;
  int64_t *steps;     // Of each; and after them, the steps that no sequence has.
  int64_t *sequences; // How many go on in each; and after them, 0.
  Tensor *const *inputs;
} Segments;

// `sorted` holds the lengths, and `input` the sequences, from the longest down.
static Segments cut_into_segments(Tensor *input, const Tensor *sorted) {
  const int64_t *lengths = sorted->data;
  int64_t batch = sorted->numel, done = 0;
  REQUIRE(lengths[batch - 1] >= 1 && lengths[0] <= input->shape[0], "lengths must be from 1 to %" PRId64,
          input->shape[0]);
  Segments segments = {.steps = pool_allocate((size_t)batch + 1, sizeof(int64_t)),
                       .sequences = pool_allocate((size_t)batch + 1, sizeof(int64_t))};
  for (int64_t going_on = batch; going_on > 0; going_on--) {
    if (lengths[going_on - 1] > done) {
      segments.steps[segments.count] = lengths[going_on - 1] - done;
      segments.sequences[segments.count++] = going_on;
      done = lengths[going_on - 1];
    }
  }
  segments.steps[segments.count] = input->shape[0] - done;
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, split, input, ((Ints){segments.steps, segments.count + 1}), 0);
  segments.inputs = results[0].tensors;
  return segments;
}

static Tensor *sequences_of(Tensor *tensor, int64_t first, int64_t end) {
  return !tensor || end - first == tensor->shape[1] ? tensor : OP(narrow, tensor, 1, first, end - first);
}

static State part_of_state(State state, int64_t first, int64_t end) {
  return (State){sequences_of(state.hidden, first, end), sequences_of(state.cell, first, end)};
}

static State joined_states(State first, State second, int dim) {
  return (State){OP(cat, TENSORS(first.hidden, second.hidden), dim),
                 first.cell ? OP(cat, TENSORS(first.cell, second.cell), dim) : NULL};
}

// Runs one direction over one segment, and returns its output with zeros for the sequences that have ended.
static Tensor *run_segment(const Value *args, int direction, const Segments *segments, int index, State *state) {
  int count = args[WEIGHTS].count / directions_of(args);
  Tensors weights = {args[WEIGHTS].tensors + direction * count, count};
  int64_t going_on = segments->sequences[index], ended = segments->sequences[0] - going_on;
  Tensor *input = sequences_of(segments->inputs[index], 0, going_on);
  bool is_flipped = direction && input->shape[0] > 1;
  Value results[DDP_MAX_RESULTS];
  Tensor *output = OP_RESULTS(results, _recurrent_layers, is_flipped ? OP(flip, input, INTS(0)) : input, state->hidden,
                              state->cell, weights, args[KIND], args[LAYERS], false);
  *state = (State){results[1].tensor, results[2].tensor};
  output = is_flipped ? OP(flip, output, INTS(0)) : output;
  return ended ? OP(pad, output, INTS(0, 0, 0, ended)) : output;
}

// Sequences drop out as they end, and keep the state that they have then.
static void sweep_forward(const Value *args, const Segments *segments, State *state, Tensor **outputs) {
  Tensor **hiddens = new_list(segments->count), **cells = new_list(segments->count);
  for (int index = 0; index < segments->count; index++) {
    *state = part_of_state(*state, 0, segments->sequences[index]);
    outputs[index] = run_segment(args, 0, segments, index, state);
    State last = part_of_state(*state, segments->sequences[index + 1], segments->sequences[index]);
    hiddens[segments->count - 1 - index] = last.hidden;
    cells[segments->count - 1 - index] = last.cell;
  }
  *state = (State){joined(hiddens, segments->count, 1), state->cell ? joined(cells, segments->count, 1) : NULL};
}

// Sequences join in at their last step, with their first state.
static void sweep_backward(const Value *args, const Segments *segments, State *state, Tensor **outputs) {
  State first = *state;
  for (int index = segments->count - 1; index >= 0; index--) {
    State joining = part_of_state(first, segments->sequences[index + 1], segments->sequences[index]);
    *state = index == segments->count - 1 ? joining : joined_states(*state, joining, 1);
    outputs[index] = run_segment(args, 1, segments, index, state);
  }
}

static Tensor *first_state(const Value *args, int arg, int direction, Tensor *order) {
  const Tensor *input = args[INPUT].tensor;
  int64_t layers = args[LAYERS].integer;
  return is_given(args[arg])
             ? OP(index_select, OP(narrow, args[arg], 0, direction, layers), 1, order)
             : new_zeros(INTS(layers, input->shape[1], hidden_size_of(args)), input->dtype, input->device);
}

static Tensor *by_length_composite(Call *call) {
  const Value *args = call->args;
  Tensor *input = args[INPUT].tensor, *lengths = args[LENGTHS].tensor, *outputs[2];
  REQUIRE(directions_of(args) == 1 || args[LAYERS].integer == 1, "two directions take one layer at a time");
  REQUIRE(lengths->dtype == DTYPE_INT64 && lengths->device == DEVICE_CPU && input->ndim == 3 && input->shape[1] > 0 &&
              ints_equal(shape_of(lengths), INTS(input->shape[1])),
          "lengths must be int64 on the CPU, one for each sequence");
  Value sorted[DDP_MAX_RESULTS];
  OP_RESULTS(sorted, sort, lengths, 0, true);
  Tensor *order = on_device(sorted[1].tensor, input->device);
  Tensor *inverse = on_device(OP(argsort, sorted[1]), input->device);
  Segments segments = cut_into_segments(OP(index_select, input, 1, order), as_contiguous(sorted[0].tensor));
  int64_t unused_steps = segments.steps[segments.count];
  State last = {0};
  for (int direction = 0; direction < directions_of(args); direction++) {
    Tensor **parts = new_list(segments.count + 1);
    State state = {first_state(args, HIDDEN, direction, order),
                   args[KIND].integer == CELL_LSTM ? first_state(args, CELL, direction, order) : NULL};
    (direction ? sweep_backward : sweep_forward)(args, &segments, &state, parts);
    parts[segments.count] =
        new_zeros(INTS(unused_steps, input->shape[1], hidden_size_of(args)), input->dtype, input->device);
    outputs[direction] = joined(parts, segments.count + (unused_steps > 0), 0);
    last = direction ? joined_states(last, state, 0) : state;
  }
  add_result(call, VALUE(OP(index_select, last.hidden, 1, inverse)));
  if (last.cell) {
    add_result(call, VALUE(OP(index_select, last.cell, 1, inverse)));
  }
  return OP(index_select, joined(outputs, directions_of(args), 2), 1, inverse);
}

OPERATOR(_recurrent_layers_by_length, INTERNAL, STACK_SIGNATURE ", Tensor lengths",
         "recurrent_layers on the first `lengths` steps of each sequence. The output is zero beyond them.",
         .flags = OP_ANY_DEVICES, .composite = by_length_composite);
