// Pointwise functions of several inputs.
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/pointwise/pointwise.h"

POINTWISE_BACKWARD(_add, GIVE(back, 0, t.grad); GIVE(back, 1, t.grad))
POINTWISE_OPERATOR(_add, add, INTERNAL, PAIR, "input + other.", SAME_DTYPE, USES_NONE);

POINTWISE_BACKWARD(_sub, GIVE(back, 0, t.grad); GIVE(back, 1, OP(neg, t.grad)))
POINTWISE_OPERATOR(_sub, sub, INTERNAL, PAIR, "input - other.", NUMERIC_DTYPE, USES_NONE);

POINTWISE_BACKWARD(_add_scaled, GIVE(back, 0, t.grad); GIVE(back, 1, OP(mul, t.grad, t.c));
                   GIVE(back, 2, OP(mul, t.grad, t.b)))
POINTWISE_OPERATOR(_add_scaled, add_scaled, INTERNAL, PAIR ", Operand factor", "input + other * factor.", SAME_DTYPE,
                   USES_NONE, USES_C, USES_B);

static Tensor *add_composite(Call *call) {
  Value *args = call->args;
  return is_given(args[2]) ? OP(_add_scaled, args[0], args[1], args[2]) : OP(_add, args[0], args[1]);
}

OPERATOR(add, DDP_AS_METHOD, PAIR ", Operand? alpha", "input + alpha * other.",
         .flags = OP_HOST_SCALARS | OP_TAKES_DEFERRED, .composite = add_composite, .split = split_pointwise);

static Tensor *sub_composite(Call *call) {
  Value *args = call->args;
  return is_given(args[2]) ? OP(_add_scaled, args[0], args[1], negated(args[2].tensor)) : OP(_sub, args[0], args[1]);
}

OPERATOR(sub, DDP_AS_METHOD, PAIR ", Operand? alpha", "input - alpha * other.",
         .flags = OP_HOST_SCALARS | OP_TAKES_DEFERRED, .composite = sub_composite, .split = split_pointwise);

BINARY_OPERATOR(mul, DDP_AS_METHOD, PAIR, "input * other.", SAME_DTYPE, USES_B, OP(mul, t.grad, t.b), USES_A,
                OP(mul, t.grad, t.a));

// A tie shares the gradient.
static Tensor *winner_gradient(Terms t, Tensor *loses) {
  return OP(where, loses, 0, OP(where, OP(eq, t.a, t.b), OP(mul, t.grad, 0.5), t.grad));
}

BINARY_OPERATOR(maximum, DDP_AS_METHOD, PAIR, "The larger of each pair. NaN wins.", SAME_DTYPE, USES_A | USES_B,
                winner_gradient(t, OP(lt, t.a, t.b)), USES_A | USES_B, winner_gradient(t, OP(gt, t.a, t.b)));
BINARY_OPERATOR(minimum, DDP_AS_METHOD, PAIR, "The smaller of each pair. NaN wins.", SAME_DTYPE, USES_A | USES_B,
                winner_gradient(t, OP(gt, t.a, t.b)), USES_A | USES_B, winner_gradient(t, OP(lt, t.a, t.b)));

enum { USES_ALL = USES_A | USES_B | USES_C };

POINTWISE_BACKWARD(_clamp, GIVE(back, 0, OP(where, OP(logical_and, OP(ge, t.a, t.b), OP(le, t.a, t.c)), t.grad, 0));
                   GIVE(back, 1, OP(where, OP(logical_and, OP(lt, t.a, t.b), OP(lt, t.b, t.c)), t.grad, 0));
                   GIVE(back, 2, OP(where, OP(logical_or, OP(gt, t.a, t.c), OP(lt, t.c, t.b)), t.grad, 0)))
POINTWISE_OPERATOR(_clamp, clamp, INTERNAL, "Tensor input, Operand min, Operand max", "Clamps to both bounds.",
                   SAME_DTYPE, USES_ALL, USES_ALL, USES_ALL);

static Tensor *clamp_composite(Call *call) {
  Tensor *input = call->args[0].tensor, *low = call->args[1].tensor, *high = call->args[2].tensor;
  REQUIRE(low || high, "give min, max or both");
  bool is_real = dtype_is_real(promoted_dtype(TENSORS(input, low ? low : high)));
  low = low ? low : is_real ? tensor_number(-INFINITY) : tensor_integer(INT64_MIN);
  high = high ? high : is_real ? tensor_number(INFINITY) : tensor_integer(INT64_MAX);
  return OP(_clamp, input, low, high);
}

OPERATOR(clamp, DDP_AS_METHOD, "Tensor input, Operand? min, Operand? max", "Limits each element to min..max.",
         .flags = POINTWISE_FLAGS, .composite = clamp_composite, .split = split_pointwise);

POINTWISE_BACKWARD(lerp, GIVE(back, 0, OP(sub, t.grad, OP(mul, t.grad, t.c))); GIVE(back, 1, OP(mul, t.grad, t.c));
                   GIVE(back, 2, OP(mul, t.grad, OP(sub, t.b, t.a))))
POINTWISE_OPERATOR(lerp, lerp, DDP_AS_METHOD, "Tensor input, Operand end, Operand weight",
                   "input + weight * (end - input).", REAL_DTYPE, USES_C, USES_C, USES_A | USES_B);

static Tensor *where_true(Call *call) {
  REQUIRE(!ARG(1) && !ARG(2), "give both input and other, or neither");
  OP_RESULTS(call->results, nonzero, ARG(0), YES);
  call->result_count = ARG(0)->ndim > 1 ? ARG(0)->ndim : 1;
  return NULL;
}

static bool split_where(Call *call) {
  if (ARG(1) && ARG(2)) {
    return split_pointwise(call);
  }
  modes.placement = ON_WHOLE;
  where_true(call);
  return true;
}

static Tensor *where_forward(Call *call) {
  if (!ARG(1) || !ARG(2)) {
    return where_true(call);
  }
  Tensor *condition = call->args[0].tensor, *input = call->args[1].tensor, *other = call->args[2].tensor;
  REQUIRE(condition->dtype == DTYPE_BOOL,
          "the condition must be bool, not %s; make one with a comparison such as :gt(0)", tensor_text(condition));
  DType dtype = promoted_dtype(TENSORS(input, other));
  save(call, 0, condition);
  return pointwise_map(FORMULA_where, dtype_for_arithmetic(dtype), TENSORS(condition, input, other), dtype,
                       call->device);
}

static void where_backward(const Backward *back) {
  GIVE(back, 1, OP(where, saved(back, 0), back->grad, 0));
  GIVE(back, 2, OP(where, saved(back, 0), 0, back->grad));
}

OPERATOR(where, DDP_AS_FUNCTION, "Operand condition, Operand? input, Operand? other",
         "input where the condition holds, and other elsewhere; without them, the columns of nonzero. As a method: "
         "input:where(condition, other).",
         .flags = OP_HOST_SCALARS | OP_TAKES_DEFERRED, .forward = where_forward, .backward = where_backward,
         .split = split_where);

static Tensor *masked_fill_composite(Call *call) {
  Tensor *input = call->args[0].tensor, *mask = call->args[1].tensor, *value = call->args[2].tensor;
  require_dtype(mask, DTYPE_BOOL, "mask");
  require_ndim(value, 0, "value");
  require_representable(value, input->dtype, "value");
  return OP(where, mask, OP(to, value, input->dtype), input);
}

OPERATOR(masked_fill, DDP_AS_METHOD, "Tensor input, Tensor mask, Operand value",
         "A copy with `value` wherever the mask is true.", .flags = POINTWISE_FLAGS, .composite = masked_fill_composite,
         .split = split_pointwise);

COMPOSED_OPERATOR(clamp_min, "Tensor input, Operand min", "clamp, from below.", 0, OP(clamp, ARG(0), ARG(1)));
COMPOSED_OPERATOR(clamp_max, "Tensor input, Operand max", "clamp, from above.", 0, OP(clamp, ARG(0), NIL, ARG(1)));

// ---- A sum with a product or a quotient ----

#define TRIPLE "Tensor input, Operand tensor1, Operand tensor2, Operand value = 1"

POINTWISE_BACKWARD(addcmul, GIVE(back, 0, t.grad); GIVE(back, 1, OP(addcmul, tensor_integer(0), t.grad, t.c, t.d));
                   GIVE(back, 2, OP(addcmul, tensor_integer(0), t.grad, t.b, t.d));
                   GIVE(back, 3, OP(mul, OP(mul, t.grad, t.b), t.c)))
POINTWISE_OPERATOR(addcmul, addcmul, DDP_AS_METHOD, TRIPLE, "input + value * tensor1 * tensor2.", NUMERIC_DTYPE,
                   USES_NONE, USES_C | USES_D, USES_B | USES_D, USES_B | USES_C);

POINTWISE_BACKWARD(addcdiv, GIVE(back, 0, t.grad); GIVE(back, 1, OP(addcdiv, tensor_integer(0), t.grad, t.c, t.d));
                   GIVE(back, 2, OP(addcdiv, tensor_integer(0), OP(mul, t.grad, OP(div, t.b, t.c)), t.c, negated(t.d)));
                   GIVE(back, 3, OP(mul, t.grad, OP(div, t.b, t.c))))
POINTWISE_OPERATOR(addcdiv, addcdiv, DDP_AS_METHOD, TRIPLE, "input + value * tensor1 / tensor2.", REAL_DTYPE, USES_NONE,
                   USES_C | USES_D, USES_B | USES_C | USES_D, USES_B | USES_C);

// ---- Others that are composed ----

COMPOSED_OPERATOR(fmax, PAIR, "The larger of each pair. NaN loses.", 0,
                  OP(where, OP(logical_or, OP(ge, ARG(0), ARG(1)), OP(isnan, ARG(1))), ARG(0), ARG(1)));
COMPOSED_OPERATOR(fmin, PAIR, "The smaller of each pair. NaN loses.", 0,
                  OP(where, OP(logical_or, OP(le, ARG(0), ARG(1)), OP(isnan, ARG(1))), ARG(0), ARG(1)));
COMPOSED_OPERATOR(ldexp, PAIR, "input * 2 ^ other.", 0,
                  OP(mul, ARG(0), OP(exp2, OP(to, ARG(1), real_dtype(TENSORS(ARG(0), ARG(1)))))));
COMPOSED_OPERATOR(heaviside, "Tensor input, Operand values", "0 below zero, 1 above, and `values` at zero.", 0,
                  OP(detach, OP(where, OP(eq, ARG(0), 0), ARG(1), OP(to, OP(gt, ARG(0), 0), ARG(0)->dtype))));
