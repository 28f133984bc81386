// Pointwise functions of one input.
#include <math.h>

#include "dispatch/fusion.h"
#include "dispatch/placement/rules.h"
#include "ops/pointwise/pointwise.h"

#define METHOD_AND_FUNCTIONAL (DDP_AS_METHOD | DDP_AS_FUNCTIONAL)

// As a product, so that a graph through a step function can still be differentiated again.
#define FLAT OP(where, NO, t.grad, 0)

UNARY_OPERATOR(neg, DDP_AS_METHOD, "The negative of each element.", NUMERIC_DTYPE, USES_NONE, OP(neg, t.grad));
UNARY_OPERATOR(abs, DDP_AS_METHOD, "Absolute values.", NUMERIC_DTYPE, USES_A, OP(mul, t.grad, OP(sign, t.a)));
UNARY_OPERATOR(sign, DDP_AS_METHOD, "-1, 0 or 1, by the sign of each element.", SAME_DTYPE, USES_NONE, FLAT);
UNARY_OPERATOR(floor, DDP_AS_METHOD, "Rounds down.", NUMERIC_DTYPE, USES_NONE, FLAT);
UNARY_OPERATOR(ceil, DDP_AS_METHOD, "Rounds up.", NUMERIC_DTYPE, USES_NONE, FLAT);
UNARY_OPERATOR(round, DDP_AS_METHOD, "Rounds to the nearest whole number, and halves to the even one.", NUMERIC_DTYPE,
               USES_NONE, FLAT);

UNARY_OPERATOR(exp, DDP_AS_METHOD, "e to the power of each element.", PRECISE_DTYPE, USES_Y, OP(mul, t.grad, t.y));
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

static Tensor *relu_gradient(Terms t) {
  return backward_in_place(FORMULA_relu_backward, t.grad, t.y) ? t.grad : OP_DEFERRING(_relu_backward, t.grad, t.y);
}

POINTWISE_BACKWARD(relu, GIVE(back, 0, relu_gradient(t)))
FLAGGED_POINTWISE_OPERATOR(relu, relu, OP_TAKES_DEFERRED | OP_TAKES_DEFERRED_GRAD, METHOD_AND_FUNCTIONAL,
                           "Tensor input", "max(x, 0).", NUMERIC_DTYPE, USES_Y);

POINTWISE_BACKWARD(_relu_backward, GIVE(back, 0, OP(_relu_backward, t.grad, t.b)))
FLAGGED_POINTWISE_OPERATOR(_relu_backward, relu_backward, OP_TAKES_DEFERRED, INTERNAL, "Tensor grad, Tensor result",
                           "The gradient of relu.", REAL_DTYPE, USES_B, USES_NONE);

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

SHORTHAND_OPERATOR(square, "Tensor input", "x * x.",
                   dtype_is_real(ARG(0)->dtype) ? OP(_square_or_cube, ARG(0), 2) : OP(mul, ARG(0), ARG(0)),
                   .flags = OP_ANY_DEVICES | OP_AUTOCAST_FLOAT32, .split = split_like_input);
SHORTHAND_OPERATOR(reciprocal, "Tensor input", "1 / x.", OP(div, 1, ARG(0)),
                   .flags = OP_ANY_DEVICES | OP_AUTOCAST_FLOAT32, .split = split_like_input);
SHORTHAND_OPERATOR(log2, "Tensor input", "Logarithms to base 2.", OP(div, OP(log, ARG(0)), log(2.0)),
                   .flags = OP_ANY_DEVICES | OP_AUTOCAST_FLOAT32, .split = split_like_input);
SHORTHAND_OPERATOR(log10, "Tensor input", "Logarithms to base 10.", OP(div, OP(log, ARG(0)), log(10.0)),
                   .flags = OP_ANY_DEVICES | OP_AUTOCAST_FLOAT32, .split = split_like_input);
SHORTHAND_OPERATOR(isinf, "Tensor input", "Whether each element is infinite.",
                   OP(logical_not, OP(logical_or, OP(isfinite, ARG(0)), OP(isnan, ARG(0)))), .flags = OP_ANY_DEVICES,
                   .split = split_like_input);
