// Quotients and remainders.
#include "ops/pointwise/pointwise.h"

POINTWISE_BACKWARD(_div, GIVE(back, 0, OP(_div, t.grad, t.b));
                   GIVE(back, 1, OP(mul, OP(neg, t.grad), OP(_div, OP(_div, t.a, t.b), t.b))))
POINTWISE_OPERATOR(_div, div, INTERNAL, PAIR, "input / other.", REAL_DTYPE, USES_B, USES_A | USES_B);

POINTWISE_BACKWARD(_floor_divide, GIVE(back, 0, FLAT); GIVE(back, 1, FLAT))
POINTWISE_OPERATOR(_floor_divide, floor_divide, INTERNAL, PAIR, "floor_divide, of reals.", REAL_DTYPE, USES_NONE);

// The exact quotient, where the rounded one could lie on the other side of a whole number.
static Tensor *quotient_of(Terms t) { return OP(round, OP(_div, OP(sub, t.a, t.y), t.b)); }

POINTWISE_BACKWARD(_fmod, GIVE(back, 0, t.grad); GIVE(back, 1, OP(mul, OP(neg, t.grad), quotient_of(t))))
POINTWISE_OPERATOR(_fmod, fmod, INTERNAL, PAIR, "fmod, of reals.", REAL_DTYPE, USES_NONE, USES_A | USES_B | USES_Y);

POINTWISE_BACKWARD(_remainder, GIVE(back, 0, t.grad);
                   GIVE(back, 1, OP(mul, OP(neg, t.grad), OP(_floor_divide, t.a, t.b))))
POINTWISE_OPERATOR(_remainder, remainder, INTERNAL, PAIR, "remainder, of reals.", REAL_DTYPE, USES_NONE,
                   USES_A | USES_B);

INTEGER_OPERATOR(_integer_fmod, integer_fmod, INTERNAL, "fmod, of integers.");
INTEGER_OPERATOR(_integer_remainder, integer_remainder, INTERNAL, "remainder, of integers.");
INTEGER_OPERATOR(_integer_floor_divide, integer_floor_divide, INTERNAL, "floor_divide, of integers.");
INTEGER_OPERATOR(_integer_trunc_divide, integer_trunc_divide, INTERNAL, "Their quotient, rounded towards zero.");

static bool has_reals(const Call *call) { return dtype_is_real(promoted_dtype(TENSORS(ARG(0), ARG(1)))); }

// The back end reports a zero as it does a bad index, so the host need not wait.
static Tensor *integer_divisor(const Call *call) {
  static const char complaint[] = "is 0, and integers cannot be divided by it; convert them with :float()";
  Tensor *divisor = ARG(1);
  REQUIRE(promoted_dtype(TENSORS(ARG(0), divisor)) != DTYPE_BOOL, "bool tensors are not supported; convert them");
  if (divisor->is_number) {
    REQUIRE(read_number(divisor) != 0, "other %s", complaint);
  } else if (divisor->numel) {
    size_t mark = pool_mark();
    IndexCheck check = {.range = {.limit = 1}, .subject = modes.subject, .argument = "divisor", .complaint = complaint};
    backend_for(divisor->device)->check_indices(&as_dtype(OP(ne, divisor, 0), DTYPE_INT64)->array, &check);
    pool_drain(mark);
  }
  return divisor;
}

COMPOSED_OPERATOR(floor_divide, PAIR, "input / other, rounded down.", 0,
                  has_reals(call) ? OP(_floor_divide, ARG(0), ARG(1))
                                  : OP(_integer_floor_divide, ARG(0), integer_divisor(call)));
COMPOSED_OPERATOR(remainder, PAIR, "input % other, which has the sign of other.", 0,
                  has_reals(call) ? OP(_remainder, ARG(0), ARG(1))
                                  : OP(_integer_remainder, ARG(0), integer_divisor(call)));
COMPOSED_OPERATOR(fmod, PAIR, "The remainder that has the sign of input.", 0,
                  has_reals(call) ? OP(_fmod, ARG(0), ARG(1)) : OP(_integer_fmod, ARG(0), integer_divisor(call)));

static Tensor *quotient(const Call *call) {
  enum { TRUNC, FLOOR };
  if (!is_given(call->args[2])) {
    return OP(_div, ARG(0), ARG(1));
  }
  if (call->args[2].integer == FLOOR) {
    return OP(floor_divide, ARG(0), ARG(1));
  }
  if (!has_reals(call)) {
    return OP(_integer_trunc_divide, ARG(0), integer_divisor(call));
  }
  // A quotient in 16 bits could be rounded up to a whole number.
  DType dtype = promoted_dtype(TENSORS(ARG(0), ARG(1))), wide = dtype_for_arithmetic(dtype);
  return OP(to, OP(trunc, OP(_div, OP(to, ARG(0), wide), OP(to, ARG(1), wide))), dtype);
}

COMPOSED_OPERATOR(div, PAIR ", {trunc|floor}? rounding_mode",
                  "input / other. Integers give float32, unless it is rounded.", 0, quotient(call));
