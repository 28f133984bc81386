// Pointwise functions of one input.
#include <float.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/pointwise/pointwise.h"

#define METHOD_AND_FUNCTIONAL (DDP_AS_METHOD | DDP_AS_FUNCTIONAL)

UNARY_OPERATOR(neg, DDP_AS_METHOD, "The negative of each element.", NUMERIC_DTYPE, USES_NONE, OP(neg, t.grad));
UNARY_OPERATOR(abs, DDP_AS_METHOD, "Absolute values.", NUMERIC_DTYPE, USES_A, OP(mul, t.grad, OP(sign, t.a)));
UNARY_OPERATOR(sign, DDP_AS_METHOD, "-1, 0 or 1, by the sign of each element.", SAME_DTYPE, USES_NONE, FLAT);
UNARY_OPERATOR(floor, DDP_AS_METHOD, "Rounds down.", NUMERIC_DTYPE, USES_NONE, FLAT);
UNARY_OPERATOR(ceil, DDP_AS_METHOD, "Rounds up.", NUMERIC_DTYPE, USES_NONE, FLAT);
UNARY_OPERATOR(trunc, DDP_AS_METHOD, "Rounds towards zero.", NUMERIC_DTYPE, USES_NONE, FLAT);

POINTWISE_BACKWARD(_round, GIVE(back, 0, FLAT))
POINTWISE_OPERATOR(_round, round, INTERNAL, "Tensor input", "round, to a whole number.", NUMERIC_DTYPE, USES_NONE);

static Tensor *rounded(Tensor *input, int64_t decimals) {
  if (decimals == 0) {
    return OP(_round, input);
  }
  require_real(input, "input");
  double scale = pow(10, fabs((double)decimals));
  Tensor *wide = OP(to, input, dtype_for_arithmetic(input->dtype));
  wide = decimals > 0 ? OP(div, OP(_round, OP(mul, wide, scale)), scale)
                      : OP(mul, OP(_round, OP(div, wide, scale)), scale);
  return OP(to, wide, input->dtype);
}

COMPOSED_OPERATOR(round, "Tensor input, Int decimals = 0", "Rounds to so many decimals, and halves to the even digit.",
                  0, rounded(ARG(0), call->args[1].integer));

UNARY_OPERATOR(exp, DDP_AS_METHOD, "e to the power of each element.", PRECISE_DTYPE, USES_Y, OP(mul, t.grad, t.y));
UNARY_OPERATOR(expm1, DDP_AS_METHOD, "exp(x) - 1, accurate for small x.", PRECISE_DTYPE, USES_Y,
               OP(addcmul, t.grad, t.grad, t.y));
UNARY_OPERATOR(log, DDP_AS_METHOD, "Natural logarithms.", PRECISE_DTYPE, USES_A, OP(div, t.grad, t.a));
UNARY_OPERATOR(log1p, DDP_AS_METHOD, "log(1 + x), accurate for small x.", PRECISE_DTYPE, USES_A,
               OP(div, t.grad, OP(add, t.a, 1)));
UNARY_OPERATOR(sqrt, DDP_AS_METHOD, "Square roots.", REAL_DTYPE, USES_Y, OP(div, t.grad, OP(mul, t.y, 2)));
UNARY_OPERATOR(rsqrt, DDP_AS_METHOD, "1 / sqrt(x).", PRECISE_DTYPE, USES_Y,
               OP(mul, OP(mul, t.grad, -0.5), OP(pow, t.y, 3)));
UNARY_OPERATOR(sin, DDP_AS_METHOD, "Sines.", REAL_DTYPE, USES_A, OP(mul, t.grad, OP(cos, t.a)));
UNARY_OPERATOR(cos, DDP_AS_METHOD, "Cosines.", REAL_DTYPE, USES_A, OP(mul, t.grad, OP(neg, OP(sin, t.a))));
UNARY_OPERATOR(erf, DDP_AS_METHOD, "The error function.", REAL_DTYPE, USES_A,
               OP(mul, OP(mul, t.grad, M_2_SQRTPI), OP(exp, OP(neg, OP(mul, t.a, t.a)))));

UNARY_OPERATOR(relu, METHOD_AND_FUNCTIONAL, "max(x, 0).", NUMERIC_DTYPE, USES_Y,
               BACKWARD_IN_PLACE(relu_backward, t.grad, t.y));

POINTWISE_BACKWARD(_relu_backward, GIVE(back, 0, OP(_relu_backward, t.grad, t.b)))
POINTWISE_OPERATOR(_relu_backward, relu_backward, INTERNAL, "Tensor grad, Tensor result", "The gradient of relu.",
                   REAL_DTYPE, USES_B, USES_NONE);

UNARY_OPERATOR(tanh, METHOD_AND_FUNCTIONAL, "Hyperbolic tangents.", REAL_DTYPE, USES_Y,
               BACKWARD_IN_PLACE(tanh_backward, t.grad, t.y));
BACKWARD_OPERATOR(_tanh_backward, tanh_backward, "Tensor grad, Tensor result", "The gradient of tanh.", USES_A | USES_B,
                  OP(mul, OP(mul, t.grad, t.a), OP(mul, t.b, -2)));

UNARY_OPERATOR(sigmoid, METHOD_AND_FUNCTIONAL, "1 / (1 + exp(-x)).", REAL_DTYPE, USES_Y,
               BACKWARD_IN_PLACE(sigmoid_backward, t.grad, t.y));
BACKWARD_OPERATOR(_sigmoid_backward, sigmoid_backward, "Tensor grad, Tensor result", "The gradient of sigmoid.",
                  USES_A | USES_B, OP(mul, OP(mul, t.grad, t.a), OP(sub, 1, t.b, 2)));

PREDICATE_OPERATOR(isnan, "Tensor input", "Which elements are NaN.");
PREDICATE_OPERATOR(isfinite, "Tensor input", "Which elements are neither NaN nor infinite.");
PREDICATE_OPERATOR(logical_not, "Tensor input", "Which elements are zero.");

#define INPUT "Tensor input"

COMPOSED_OPERATOR(square, INPUT, "x * x.", OP_AUTOCAST_FLOAT32,
                  dtype_is_real(ARG(0)->dtype) ? OP(_small_power, ARG(0), 2.0) : OP(mul, ARG(0), ARG(0)));
COMPOSED_OPERATOR(reciprocal, INPUT, "1 / x.", OP_AUTOCAST_FLOAT32, OP(div, 1, ARG(0)));
COMPOSED_OPERATOR(log2, INPUT, "Logarithms to base 2.", OP_AUTOCAST_FLOAT32, OP(div, OP(log, ARG(0)), M_LN2));
COMPOSED_OPERATOR(log10, INPUT, "Logarithms to base 10.", OP_AUTOCAST_FLOAT32, OP(div, OP(log, ARG(0)), M_LN10));
COMPOSED_OPERATOR(frac, INPUT, "x - trunc(x).", 0, OP(sub, ARG(0), OP(trunc, OP(detach, ARG(0)))));
COMPOSED_OPERATOR(deg2rad, INPUT, "Degrees as radians.", 0, OP(mul, ARG(0), M_PI / 180));
COMPOSED_OPERATOR(rad2deg, INPUT, "Radians as degrees.", 0, OP(mul, ARG(0), 180 / M_PI));
COMPOSED_OPERATOR(isinf, INPUT, "Which elements are infinite.", 0,
                  OP(logical_not, OP(logical_or, OP(isfinite, ARG(0)), OP(isnan, ARG(0)))));
COMPOSED_OPERATOR(isposinf, INPUT, "Which elements are infinite and positive.", 0, OP(eq, ARG(0), (double)INFINITY));
COMPOSED_OPERATOR(isneginf, INPUT, "Which elements are infinite and negative.", 0, OP(eq, ARG(0), -(double)INFINITY));
COMPOSED_OPERATOR(signbit, INPUT, "Which elements are negative, or a negative zero.", 0,
                  OP(lt, OP(copysign, 1, OP(detach, ARG(0))), 0));

POINTWISE_BACKWARD(_nan_to_num, GIVE(back, 0, OP(where, OP(isfinite, t.a), t.grad, 0)))
POINTWISE_OPERATOR(_nan_to_num, nan_to_num, INTERNAL, INPUT ", Operand nan, Operand posinf, Operand neginf",
                   "nan_to_num, with its values as operands.", REAL_DTYPE, USES_A);

static Tensor *made_finite(Tensor *input, Value nan, Value above, Value below) {
  static const double largest[DTYPE_COUNT] = {
      [DTYPE_FLOAT16] = 65504, [DTYPE_BFLOAT16] = 0x1.fep127, [DTYPE_FLOAT32] = FLT_MAX, [DTYPE_FLOAT64] = DBL_MAX};
  double most = largest[input->dtype];
  return dtype_is_real(input->dtype) ? OP(_nan_to_num, input, nan, is_given(above) ? above.number : most,
                                          is_given(below) ? below.number : -most)
                                     : OP(clone, input);
}

COMPOSED_OPERATOR(nan_to_num, INPUT ", Number nan = 0, Number? posinf, Number? neginf",
                  "Replaces NaN and the infinities, those by default with the dtype's largest numbers.", 0,
                  made_finite(ARG(0), call->args[1], call->args[2], call->args[3]));

UNARY_OPERATOR(softsign, DDP_AS_FUNCTIONAL, "x / (1 + |x|).", REAL_DTYPE, USES_A,
               OP(div, t.grad, OP(square, OP(add, OP(abs, t.a), 1))));
