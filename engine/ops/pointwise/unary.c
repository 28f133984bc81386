// Pointwise functions of one input.
#include <math.h>

#include "dispatch/fusion.h"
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
  return overwrite_with_slope(FORMULA_relu_backward, t.grad, t.y) ? t.grad : OP_DEFERRING(relu_backward, t.grad, t.y);
}

POINTWISE_BACKWARD(relu, GIVE(back, 0, relu_gradient(t)))
FLAGGED_POINTWISE_OPERATOR(relu, relu, OP_TAKES_DEFERRED | OP_TAKES_DEFERRED_GRAD, METHOD_AND_FUNCTIONAL,
                           "Tensor input", "max(x, 0).", NUMERIC_DTYPE, relu_backward, USES_Y);

POINTWISE_BACKWARD(relu_backward, GIVE(back, 0, OP(relu_backward, t.grad, t.b)))
FLAGGED_POINTWISE_OPERATOR(relu_backward, relu_backward, OP_TAKES_DEFERRED, INTERNAL, "Tensor grad, Tensor result",
                           "The gradient of relu.", REAL_DTYPE, relu_backward_backward, USES_B, USES_NONE);

UNARY_OPERATOR(tanh, METHOD_AND_FUNCTIONAL, "Hyperbolic tangents.", REAL_DTYPE, USES_Y,
               SPEND_GRADIENT(tanh_backward, t.grad, t.y));
BINARY_OPERATOR(tanh_backward, INTERNAL, "Tensor grad, Tensor result", "The gradient of tanh.", REAL_DTYPE, USES_B,
                OP(tanh_backward, t.grad, t.b), USES_A | USES_B, OP(mul, OP(mul, t.grad, t.a), OP(mul, t.b, -2)));

UNARY_OPERATOR(sigmoid, METHOD_AND_FUNCTIONAL, "1 / (1 + exp(-x)).", REAL_DTYPE, USES_Y,
               SPEND_GRADIENT(sigmoid_backward, t.grad, t.y));
BINARY_OPERATOR(sigmoid_backward, INTERNAL, "Tensor grad, Tensor result", "The gradient of sigmoid.", REAL_DTYPE,
                USES_B, OP(sigmoid_backward, t.grad, t.b), USES_A | USES_B,
                OP(mul, OP(mul, t.grad, t.a), OP(sub, 1, t.b, 2)));

TEST_OPERATOR(isnan, "Tensor input", "Which elements are NaN.");
TEST_OPERATOR(isfinite, "Tensor input", "Which elements are neither NaN nor infinite.");
TEST_OPERATOR(logical_not, "Tensor input", "Which elements are zero.");
