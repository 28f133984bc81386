// Exponentials, logarithms, and the error and gamma functions, beyond the common ones.
#include <inttypes.h>
#include <math.h>

#include "ops/pointwise/pointwise.h"

UNARY_OPERATOR(exp2, DDP_AS_METHOD, "2 to the power of each element.", PRECISE_DTYPE, USES_Y,
               OP(_triple_product, t.grad, t.y, M_LN2));

BINARY_OPERATOR(logaddexp, DDP_AS_METHOD, PAIR, "log(exp(input) + exp(other)), computed stably.", PRECISE_DTYPE,
                USES_A | USES_B, OP(mul, t.grad, OP(sigmoid, OP(sub, t.a, t.b))), USES_A | USES_B,
                OP(mul, t.grad, OP(sigmoid, OP(sub, t.b, t.a))));

// 1 stands in for `value` where the factor is 0 and the logarithm undefined, so that the gradients are 0 there.
static Tensor *defined_at_zero(Tensor *factor, Tensor *value) {
  return OP(where, OP(logical_and, OP(eq, factor, 0), OP(le, value, 0)), 1, value);
}

static Tensor *real_b(Terms t) { return OP(to, t.b, t.grad->dtype); }

BINARY_OPERATOR(xlogy, DDP_AS_METHOD, PAIR, "input * log(other), and 0 where input is 0.", PRECISE_DTYPE,
                USES_A | USES_B, OP(xlogy, t.grad, defined_at_zero(t.a, real_b(t))), USES_A | USES_B,
                OP(mul, t.grad, OP(div, t.a, defined_at_zero(t.a, t.b))));
BINARY_OPERATOR(xlog1py, DDP_AS_METHOD, PAIR, "input * log(1 + other), and 0 where input is 0.", PRECISE_DTYPE,
                USES_A | USES_B,
                OP(xlog1py, t.grad, OP(where, OP(logical_and, OP(eq, t.a, 0), OP(le, t.b, -1)), 0, real_b(t))),
                USES_A | USES_B, OP(mul, t.grad, OP(div, t.a, defined_at_zero(t.a, OP(add, t.b, 1)))));

POINTWISE_BACKWARD(_logit, GIVE(back, 0, OP(div, t.grad, OP(mul, t.a, OP(sub, 1, t.a)))))
POINTWISE_OPERATOR(_logit, logit, INTERNAL, "Tensor input", "logit, unclamped.", REAL_DTYPE, USES_A);

// In 16 bits, 1 - eps would be rounded to 1.
static Tensor *clamped_logit(Tensor *input, double eps) {
  DType dtype = real_dtype(TENSORS(input));
  Tensor *wide = OP(to, input, dtype_for_arithmetic(dtype));
  Tensor *clamped =
      eps > 0.5 ? OP(where, OP(lt, wide, eps), eps, OP(clamp_max, wide, 1 - eps)) : OP(clamp, wide, eps, 1 - eps);
  return OP(to, OP(_logit, clamped), dtype);
}

COMPOSED_OPERATOR(logit, "Tensor input, Number? eps", "log(x / (1 - x)), after clamping x to eps..1 - eps.",
                  OP_AUTOCAST_FLOAT32,
                  is_given(call->args[1]) ? clamped_logit(ARG(0), call->args[1].number) : OP(_logit, ARG(0)));

BINARY_OPERATOR(copysign, DDP_AS_METHOD, PAIR, "The size of input with the sign of other.", REAL_DTYPE, USES_A | USES_Y,
                OP(mul, t.grad, OP(mul, OP(sign, t.a), OP(sign, t.y))), USES_NONE, FLAT);

UNARY_OPERATOR(erfc, DDP_AS_METHOD, "1 - erf(x), accurate for large x.", REAL_DTYPE, USES_A,
               OP(_triple_product, t.grad, OP(exp, OP(_triple_product, t.a, t.a, -1)), -M_2_SQRTPI));
UNARY_OPERATOR(erfinv, DDP_AS_METHOD, "The inverse of erf.", PRECISE_DTYPE, USES_Y,
               OP(_triple_product, t.grad, OP(exp, OP(square, t.y)), 1 / M_2_SQRTPI));

UNARY_OPERATOR(lgamma, DDP_AS_METHOD, "The logarithm of the size of the gamma function.", PRECISE_DTYPE, USES_A,
               OP(mul, t.grad, OP(digamma, t.a)));
UNARY_OPERATOR(digamma, DDP_AS_METHOD, "The derivative of lgamma.", PRECISE_DTYPE, USES_A,
               OP(mul, t.grad, OP(_polygamma, t.a, 1)));

POINTWISE_BACKWARD(_polygamma, GIVE(back, 0, OP(mul, t.grad, OP(_polygamma, t.a, read_number(t.b) + 1))))
POINTWISE_OPERATOR(_polygamma, polygamma, INTERNAL, "Tensor input, Operand order", "polygamma, of an order from 1.",
                   REAL_DTYPE, USES_A | USES_B);

static Tensor *polygamma_composite(Call *call) {
  enum { MOST_ORDER = 100 };
  int64_t order = call->args[0].integer;
  REQUIRE(order >= 0 && order <= MOST_ORDER, "n must be from 0 to %d, not %" PRId64, MOST_ORDER, order);
  return order ? OP(_polygamma, ARG(1), order) : OP(digamma, ARG(1));
}

OPERATOR(polygamma, DDP_AS_FUNCTION, "Int n, Tensor input", "The nth derivative of digamma.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = polygamma_composite, .split = split_pointwise);
