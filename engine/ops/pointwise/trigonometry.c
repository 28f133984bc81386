// Circular and hyperbolic functions beyond sin, cos and tanh, and their inverses.
#include <math.h>

#include "ops/pointwise/pointwise.h"

// 1 + sign * x^2, in one pass.
static Tensor *one_and_square(Tensor *x, int sign) { return OP(addcmul, tensor_integer(1), x, x, sign); }

// Near 1, this form of 1 - x^2 keeps its digits.
static Tensor *one_less_square(Tensor *x) { return OP(mul, OP(sub, 1, x), OP(add, 1, x)); }

UNARY_OPERATOR(tan, DDP_AS_METHOD, "Tangents.", PRECISE_DTYPE, USES_Y, OP(mul, t.grad, one_and_square(t.y, 1)));
UNARY_OPERATOR(asin, DDP_AS_METHOD, "Inverse sines.", PRECISE_DTYPE, USES_A,
               OP(div, t.grad, OP(sqrt, one_less_square(t.a))));
UNARY_OPERATOR(acos, DDP_AS_METHOD, "Inverse cosines.", PRECISE_DTYPE, USES_A,
               OP(addcdiv, tensor_integer(0), t.grad, OP(sqrt, one_less_square(t.a)), -1));
UNARY_OPERATOR(atan, DDP_AS_METHOD, "Inverse tangents.", REAL_DTYPE, USES_A, OP(div, t.grad, one_and_square(t.a, 1)));

UNARY_OPERATOR(sinh, DDP_AS_METHOD, "Hyperbolic sines.", PRECISE_DTYPE, USES_A, OP(mul, t.grad, OP(cosh, t.a)));
UNARY_OPERATOR(cosh, DDP_AS_METHOD, "Hyperbolic cosines.", PRECISE_DTYPE, USES_A, OP(mul, t.grad, OP(sinh, t.a)));
UNARY_OPERATOR(asinh, DDP_AS_METHOD, "Inverse hyperbolic sines.", REAL_DTYPE, USES_A,
               OP(div, t.grad, OP(hypot, t.a, 1)));
UNARY_OPERATOR(acosh, DDP_AS_METHOD, "Inverse hyperbolic cosines.", REAL_DTYPE, USES_A,
               OP(div, t.grad, OP(sqrt, OP(neg, one_less_square(t.a)))));
UNARY_OPERATOR(atanh, DDP_AS_METHOD, "Inverse hyperbolic tangents.", REAL_DTYPE, USES_A,
               OP(div, t.grad, one_less_square(t.a)));

// side / length, which is 0 at the origin.
static Tensor *over_length(Tensor *side, Tensor *length) {
  return OP(div, side, OP(where, OP(eq, length, 0), 1, length));
}

static Tensor *over_squared_length(Tensor *side, Terms t) {
  Tensor *length = OP(hypot, t.a, t.b);
  length = OP(where, OP(eq, length, 0), 1, length);
  return OP(div, OP(div, side, length), length);
}

BINARY_OPERATOR(atan2, DDP_AS_METHOD, PAIR, "The angle of the point (other, input), from -pi to pi.", REAL_DTYPE,
                USES_A | USES_B, OP(mul, t.grad, over_squared_length(t.b, t)), USES_A | USES_B,
                OP(addcmul, tensor_integer(0), t.grad, over_squared_length(t.a, t), -1));
BINARY_OPERATOR(hypot, DDP_AS_METHOD, PAIR, "sqrt(input ^ 2 + other ^ 2), without overflow.", REAL_DTYPE,
                USES_A | USES_Y, OP(mul, t.grad, over_length(t.a, t.y)), USES_B | USES_Y,
                OP(mul, t.grad, over_length(t.b, t.y)));

// The quotient tends to -pi^2 / 3 at 0.
static Tensor *sinc_second_derivative(Tensor *x, Tensor *derivative) {
  Tensor *is_zero = OP(eq, x, 0);
  Tensor *quotient = OP(where, is_zero, -M_PI * M_PI / 3, OP(div, derivative, OP(where, is_zero, 1, x)));
  return OP(add, OP(mul, quotient, -2), OP(sinc, x), -M_PI * M_PI);
}

POINTWISE_BACKWARD(_sinc_derivative, GIVE(back, 0, OP(mul, t.grad, sinc_second_derivative(t.a, t.y))))
POINTWISE_OPERATOR(_sinc_derivative, sinc_derivative, INTERNAL, "Tensor input", "The derivative of sinc.", REAL_DTYPE,
                   USES_A | USES_Y);

UNARY_OPERATOR(sinc, DDP_AS_METHOD, "sin(pi x) / (pi x), and 1 at 0.", REAL_DTYPE, USES_A,
               OP(mul, t.grad, OP(_sinc_derivative, t.a)));
