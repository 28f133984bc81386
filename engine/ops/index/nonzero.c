// The positions of the elements that are not 0.
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

// Turns positions in the flattened tensor into a row of positions each.
static Tensor *unravel_forward(Call *call) {
  Tensor *flat = ARG(0), *one = tensor_integer(1);
  Ints shape = ints_of(call->args[1]);
  Tensor *result = tensor_empty(INTS(flat->numel, shape.count), DTYPE_INT64, call->device);
  for (int64_t first = 0, length = block_length(flat->numel); first < flat->numel && shape.count; first += length) {
    size_t mark = pool_mark();
    Tensor *rest = OP(sub, block_of(flat, 0, first, length), 1), *rows = block_of(result, 0, first, length);
    for (int d = shape.count - 1; d > 0; d--) {
      // Storing a quotient as an integer rounds it down, and float64 holds any position.
      Tensor *outer = tensor_empty_like(rest, DTYPE_INT64);
      run_map(FORMULA_div, DTYPE_FLOAT64, outer, TENSORS(rest, tensor_integer(shape.at[d])));
      run_map(FORMULA_add_scaled, DTYPE_INT64, rest, TENSORS(rest, outer, tensor_integer(-shape.at[d])));
      run_map(FORMULA_add, DTYPE_INT64, OP(select, rows, 1, d), TENSORS(rest, one));
      rest = outer;
    }
    run_map(FORMULA_add, DTYPE_INT64, OP(select, rows, 1, 0), TENSORS(rest, one));
    pool_drain(mark);
  }
  return result;
}

OPERATOR(_unravel, INTERNAL, "Tensor positions, Ints shape", "Positions in each dimension, from flat ones.",
         .forward = unravel_forward, .split = split_like_input);

static Tensor *nonzero_rows(Tensor *input) {
  Tensor *flat = OP(_true_positions, OP(flatten, input->dtype == DTYPE_BOOL ? input : OP(ne, input, 0)));
  return OP(_unravel, flat, seen_shape(input));
}

static Tensor *nonzero_composite(Call *call) {
  if (!call->args[1].integer) {
    return nonzero_rows(ARG(0));
  }
  REQUIRE(ARG(0)->ndim < DDP_MAX_RESULTS,
          "cannot return the positions of %d dimensions one by one; use x:nonzero():unbind(2)", ARG(0)->ndim);
  Tensor *rows = nonzero_rows(ARG(0)->ndim ? ARG(0) : OP(flatten, ARG(0)));
  for (int d = 1; d < rows->shape[1]; d++) {
    add_result(call, VALUE(OP(select, rows, 1, d)));
  }
  return OP(select, rows, 1, 0);
}

OPERATOR(nonzero, DDP_AS_METHOD, "Tensor input, Bool as_tuple = false",
         "A row of positions, from 1, for each element that is not 0; as_tuple returns the columns one by one.",
         .composite = nonzero_composite, .split = split_decomposes);
SHORTHAND_OPERATOR(argwhere, "Tensor input", "A row of positions, from 1, for each element that is not 0.",
                   nonzero_rows(ARG(0)), .split = split_decomposes);
