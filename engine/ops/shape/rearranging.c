// Copies that repeat, turn or stack, composed of other operators.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

// ---- repeat_interleave ----

// Each position from 1, as often as `repeats` says, on the host.
static Tensor *repeated_positions(Tensor *repeats) {
  REQUIRE((repeats->dtype == DTYPE_INT64 || repeats->dtype == DTYPE_INT32) && repeats->ndim <= 1,
          "repeats must be a whole number or an int64 vector, not %s", tensor_text(repeats));
  Tensor *listed = as_contiguous(as_dtype(on_device(whole_of(repeats), DEVICE_CPU), DTYPE_INT64));
  const int64_t *counts = listed->data;
  int64_t total = 0;
  for (int64_t i = 0; i < listed->numel; i++) {
    REQUIRE(counts[i] >= 0, "repeats[%" PRId64 "] is %" PRId64 ", but may not be negative", i + 1, counts[i]);
    REQUIRE(!__builtin_add_overflow(total, counts[i], &total), "the sum of repeats overflows");
  }
  Tensor *positions = new_positions(total);
  int64_t *next = positions->data;
  for (int64_t i = 0; i < listed->numel; i++) {
    for (int64_t left = counts[i]; left > 0; left--) {
      *next++ = i + 1;
    }
  }
  return positions;
}

static Tensor *repeated_evenly(Tensor *input, int dim, Tensor *repeats) {
  REQUIRE(repeats->dtype == DTYPE_INT64 || repeats->dtype == DTYPE_INT32,
          "repeats must be a whole number or an int64 vector, not %s", tensor_text(repeats));
  double times = read_number(whole_of(repeats));
  REQUIRE(times >= 0 && times < 0x1p62, "repeats is %g, but must be a count", times);
  int64_t sizes[MAX_DIMS];
  Tensor *raised = OP(unsqueeze, input, dim + 1);
  Tensor *copies = OP(expand, raised, resized_shape(seen_shape(raised), dim + 1, (int64_t)times, sizes));
  return OP(flatten, OP(_contiguous, copies), dim, dim + 1);
}

static Tensor *repeat_interleave_composite(Call *call) {
  Tensor *input = ARG(0), *repeats = ARG(1), *result = NULL;
  input = repeats && (!is_given(call->args[2]) || !input->ndim) ? OP(flatten, input) : input;
  int dim = wrap_dim(call->args[2].integer, input->ndim);
  if (!repeats) {
    result = OP(to, repeated_positions(input), input);
  } else if (repeats->ndim <= 1 && seen_by_script(repeats).numel == 1) {
    result = repeated_evenly(input, dim, repeats);
  } else {
    REQUIRE(repeats->ndim == 1 && seen_shape(repeats).at[0] == seen_shape(input).at[dim],
            "repeats has shape %s, but must have one count, or one for each position of dimension %d of shape %s",
            ints_text(seen_shape(repeats)), dim + 1, ints_text(seen_shape(input)));
    result = OP(index_select, input, dim, repeated_positions(repeats));
  }
  REQUIRE(!is_given(call->args[3]) || call->args[3].integer == seen_shape(result).at[dim],
          "output_size is %" PRId64 ", but the repeats add up to %" PRId64, call->args[3].integer,
          seen_shape(result).at[dim]);
  return result;
}

OPERATOR(repeat_interleave, DDP_AS_METHOD, "Tensor input, Operand? repeats, Dim? dim, Int? output_size",
         "Repeats each slice of a dimension, or each element, so many times. Without repeats, each position i input[i] "
         "times.",
         .flags = OP_ANY_DEVICES, .composite = repeat_interleave_composite, .split = split_decomposes);

// ---- Turning ----

static Tensor *rot90_composite(Call *call) {
  Ints dims = is_given(call->args[2]) ? ints_of(call->args[2]) : INTS(0, 1);
  REQUIRE(dims.count == 2, "dims must list 2 dimensions, not %d", dims.count);
  dim_set(dims, ARG(0)->ndim);
  int64_t turns = call->args[1].integer & 3;
  if (turns % 2 == 0) {
    return turns ? OP(flip, ARG(0), dims) : OP(clone, ARG(0));
  }
  return OP(transpose, OP(flip, ARG(0), dims.at[turns == 1]), dims.at[0], dims.at[1]);
}

OPERATOR(rot90, DDP_AS_METHOD, "Tensor input, Int k = 1, Dims? dims",
         "Turns by k right angles, from the first of two dimensions towards the second: by default 1 and 2.",
         .composite = rot90_composite, .split = split_decomposes);

SHORTHAND_OPERATOR(flipud, "Tensor input", "flip, of dimension 1.", OP(flip, ARG(0), 0), .split = split_decomposes);
SHORTHAND_OPERATOR(fliplr, "Tensor input", "flip, of dimension 2.", OP(flip, ARG(0), 1), .split = split_decomposes);

// ---- Stacking ----

static Tensors each_through(const Operator *op, Tensors given) {
  Tensor **parts = pool_allocate((size_t)given.count, sizeof(Tensor *));
  for (int i = 0; i < given.count; i++) {
    parts[i] = operator_call(op, VALUES(given.at[i]), NULL);
  }
  return (Tensors){parts, given.count};
}

static Tensor *hstack_composite(Call *call) {
  Tensors parts = each_through(OP_NAMED(atleast_1d), tensors_of(call->args[0]));
  return OP(cat, parts, parts.count && parts.at[0]->ndim > 1 ? 1 : 0);
}

static Tensor *vstack_composite(Call *call) {
  return OP(cat, each_through(OP_NAMED(atleast_2d), tensors_of(call->args[0])), 0);
}
static Tensor *dstack_composite(Call *call) {
  return OP(cat, each_through(OP_NAMED(atleast_3d), tensors_of(call->args[0])), 2);
}

static Tensor *column_stack_composite(Call *call) {
  Tensors given = each_through(OP_NAMED(atleast_1d), tensors_of(call->args[0]));
  Tensor **parts = pool_allocate((size_t)given.count, sizeof(Tensor *));
  for (int i = 0; i < given.count; i++) {
    parts[i] = given.at[i]->ndim == 1 ? OP(unsqueeze, given.at[i], 1) : given.at[i];
  }
  return OP(cat, ((Tensors){parts, given.count}), 1);
}

#define STACKING_OPERATOR(id, help) \
  OPERATOR(id, DDP_AS_FUNCTION, "Tensors tensors", help, .composite = id##_composite, .split = split_decomposes)

STACKING_OPERATOR(hstack, "Joins vectors end to end, and other tensors along dimension 2.");
STACKING_OPERATOR(vstack, "Joins tensors along dimension 1, vectors as rows.");
STACKING_OPERATOR(dstack, "Joins tensors along dimension 3, after atleast_3d.");
STACKING_OPERATOR(column_stack, "Joins tensors along dimension 2, vectors as columns.");
