// Comparisons, logic and bits. None has a gradient.
#include "ops/pointwise/pointwise.h"

PREDICATE_OPERATOR(eq, PAIR, "input == other, for each element.");
PREDICATE_OPERATOR(ne, PAIR, "input ~= other, for each element.");
PREDICATE_OPERATOR(lt, PAIR, "input < other, for each element.");
PREDICATE_OPERATOR(le, PAIR, "input <= other, for each element.");
PREDICATE_OPERATOR(gt, PAIR, "input > other, for each element.");
PREDICATE_OPERATOR(ge, PAIR, "input >= other, for each element.");
PREDICATE_OPERATOR(logical_and, PAIR, "Where both are non-zero.");
PREDICATE_OPERATOR(logical_or, PAIR, "Where either is non-zero.");
PREDICATE_OPERATOR(logical_xor, PAIR, "Where just one is non-zero.");

static Tensor *closeness(const Call *call) {
  Tensor *input = ARG(0), *other = ARG(1);
  double relative = call->args[2].number, absolute = call->args[3].number;
  REQUIRE(relative >= 0 && absolute >= 0, "rtol and atol must be at least 0, not %g and %g", relative, absolute);
  Tensors both = TENSORS(input, other);
  Tensor *is_close = pointwise_result(both, DTYPE_BOOL, call->device);
  run_map(FORMULA_isclose,
          dtype_is_real(promoted_dtype(both)) ? dtype_for_arithmetic(promoted_dtype(both)) : DTYPE_FLOAT64, is_close,
          TENSORS(input, other, tensor_number(relative), tensor_number(absolute)));
  return call->args[4].integer ? OP(logical_or, is_close, OP(logical_and, OP(isnan, input), OP(isnan, other)))
                               : is_close;
}

COMPOSED_OPERATOR(isclose, "Tensor input, Tensor other, Number rtol = 1e-5, Number atol = 1e-8, Bool equal_nan = false",
                  "Where |input - other| <= atol + rtol * |other|.", 0, closeness(call));

INTEGER_OPERATOR(bitwise_and, bitwise_and, DDP_AS_METHOD, "The bits that both have.");
INTEGER_OPERATOR(bitwise_or, bitwise_or, DDP_AS_METHOD, "The bits that either has.");
INTEGER_OPERATOR(bitwise_xor, bitwise_xor, DDP_AS_METHOD, "The bits that just one has.");
INTEGER_OPERATOR(bitwise_left_shift, bitwise_left_shift, DDP_AS_METHOD, "Moves the bits up by `other` places.");
INTEGER_OPERATOR(bitwise_right_shift, bitwise_right_shift, DDP_AS_METHOD, "Moves the bits down, and keeps the sign.");

COMPOSED_OPERATOR(bitwise_not, "Tensor input", "Flips every bit.", 0,
                  ARG(0)->dtype == DTYPE_BOOL ? OP(logical_not, ARG(0)) : OP(bitwise_xor, ARG(0), -1));
