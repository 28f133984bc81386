// Activations beyond relu, tanh and sigmoid. Each gradient is one formula, a _backward, whose own gradient is written
// with operators.
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/pointwise/pointwise.h"

static Tensor *real_input(const Call *call) {
  require_real(call->args[0].tensor, "input");
  return call->args[0].tensor;
}

// ---- leaky_relu ----

POINTWISE_BACKWARD(_leaky_relu, GIVE(back, 0, OP(_leaky_relu, t.grad, t.b, t.c));
                   GIVE(back, 2, OP(where, OP(gt, t.b, 0), 0, OP(mul, t.grad, t.a))))
POINTWISE_OPERATOR(_leaky_relu, leaky_relu, INTERNAL, "Tensor values, Tensor input, Operand factor",
                   "The values, times a factor where the input is not positive: leaky_relu, and its gradient.",
                   REAL_DTYPE, USES_B | USES_C, USES_NONE, USES_A | USES_B);

static Tensor *leaky_relu_composite(Call *call) {
  Tensor *input = real_input(call), *detached = OP(detach, input);
  if (!call->args[2].integer) {
    return OP(_leaky_relu, input, detached, call->args[1]);
  }
  return OP(copy_, input, OP(_leaky_relu, input, OP(clone, detached), call->args[1]));
}

OPERATOR(leaky_relu, DDP_AS_FUNCTIONAL, "Tensor input, Number negative_slope = 0.01, Bool inplace = false",
         "x where it is positive, and negative_slope * x elsewhere.", .flags = OP_TAKES_DEFERRED,
         .composite = leaky_relu_composite, .split = split_like_input);

// ---- silu and gelu ----

// The second derivative of x * sigmoid(u), given u and its first two derivatives.
static Tensor *gated_second_derivative(Tensor *x, Tensor *u, Tensor *rate, Tensor *bend) {
  Tensor *gate = OP(sigmoid, u);
  Tensor *turn = OP(add, OP(mul, OP(sub, 1, gate, 2), OP(mul, rate, rate)), bend);
  return OP(_sigmoid_backward, OP(add, OP(mul, x, turn), rate, 2), gate);
}

// Further out SiLU is straight even in float64, and an infinite x would make a NaN.
static Tensor *silu_second_derivative(Tensor *input) {
  Tensor *x = OP(clamp, input, -1000, 1000);
  return gated_second_derivative(x, x, tensor_number(1), tensor_number(0));
}

// Further out GELU is straight, and powers of x would overflow float16 into a NaN.
static Tensor *within_gelu_bend(Tensor *x) { return OP(clamp, x, -15, 15); }

static Tensor *gelu_tanh_second_derivative(Tensor *input) {
  Tensor *x = within_gelu_bend(input), *square = OP(mul, x, x);
  return gated_second_derivative(x, OP(mul, x, OP(add, GELU_LINEAR, square, GELU_CUBIC)),
                                 OP(add, GELU_LINEAR, square, 3 * GELU_CUBIC), OP(mul, x, 6 * GELU_CUBIC));
}

static Tensor *gelu_second_derivative(Tensor *input) {
  Tensor *x = within_gelu_bend(input), *square = OP(mul, x, x);
  return OP(mul, OP(exp, OP(mul, square, -0.5)), OP(sub, 2 * NORMAL_PEAK, square, NORMAL_PEAK));
}

#define GRAD_AND_INPUT "Tensor grad, Tensor input"

POINTWISE_BACKWARD(_silu, GIVE(back, 0, BACKWARD_IN_PLACE(silu_backward, t.grad, t.a)))
POINTWISE_OPERATOR(_silu, silu, INTERNAL, "Tensor input", "silu, into new memory.", REAL_DTYPE, USES_A);
BACKWARD_OPERATOR(_silu_backward, silu_backward, GRAD_AND_INPUT, "The gradient of silu.", USES_A | USES_B,
                  OP(mul, OP(mul, t.grad, t.a), silu_second_derivative(t.b)));

static Tensor *silu_composite(Call *call) {
  Tensor *input = real_input(call);
  return call->args[1].integer ? OP(copy_, input, OP(_silu, OP(clone, input))) : OP(_silu, input);
}

OPERATOR(silu, DDP_AS_FUNCTIONAL, "Tensor input, Bool inplace = false", "x * sigmoid(x).", .flags = OP_TAKES_DEFERRED,
         .composite = silu_composite, .split = split_like_input);

POINTWISE_BACKWARD(_gelu, GIVE(back, 0, BACKWARD_IN_PLACE(gelu_backward, t.grad, t.a)))
POINTWISE_OPERATOR(_gelu, gelu, INTERNAL, "Tensor input", "gelu, by the error function.", REAL_DTYPE, USES_A);
BACKWARD_OPERATOR(_gelu_backward, gelu_backward, GRAD_AND_INPUT, "The gradient of _gelu.", USES_A | USES_B,
                  OP(mul, OP(mul, t.grad, t.a), gelu_second_derivative(t.b)));

POINTWISE_BACKWARD(_gelu_tanh, GIVE(back, 0, BACKWARD_IN_PLACE(gelu_tanh_backward, t.grad, t.a)))
POINTWISE_OPERATOR(_gelu_tanh, gelu_tanh, INTERNAL, "Tensor input", "gelu, by tanh.", REAL_DTYPE, USES_A);
BACKWARD_OPERATOR(_gelu_tanh_backward, gelu_tanh_backward, GRAD_AND_INPUT, "The gradient of gelu_tanh.",
                  USES_A | USES_B, OP(mul, OP(mul, t.grad, t.a), gelu_tanh_second_derivative(t.b)));

static Tensor *gelu_composite(Call *call) {
  return call->args[1].integer ? OP(_gelu_tanh, real_input(call)) : OP(_gelu, real_input(call));
}

OPERATOR(gelu, DDP_AS_FUNCTIONAL, "Tensor input, {none|tanh} approximate = none",
         "x times the probability that a standard normal value is below x.", .flags = OP_TAKES_DEFERRED,
         .composite = gelu_composite, .split = split_like_input);

// ---- logsigmoid ----

POINTWISE_BACKWARD(_log_sigmoid, GIVE(back, 0, BACKWARD_IN_PLACE(log_sigmoid_backward, t.grad, t.a)))
POINTWISE_OPERATOR(_log_sigmoid, log_sigmoid, INTERNAL, "Tensor input", "logsigmoid, unchecked.", REAL_DTYPE, USES_A);
BACKWARD_OPERATOR(_log_sigmoid_backward, log_sigmoid_backward, GRAD_AND_INPUT, "The gradient of logsigmoid.",
                  USES_A | USES_B, OP(_sigmoid_backward, OP(neg, OP(mul, t.grad, t.a)), OP(sigmoid, t.b)));

static Tensor *logsigmoid_composite(Call *call) { return OP(_log_sigmoid, real_input(call)); }

OPERATOR(logsigmoid, DDP_AS_FUNCTIONAL, "Tensor input", "log(sigmoid(x)), computed stably.", .flags = OP_TAKES_DEFERRED,
         .composite = logsigmoid_composite, .split = split_like_input);

// ---- softplus ----

static Tensor *softplus_second_derivative(Tensor *x, Tensor *beta, Tensor *threshold) {
  Tensor *scaled = OP(mul, x, beta), *gate = OP(sigmoid, scaled);
  return OP(where, OP(gt, scaled, threshold), 0, OP(mul, OP(mul, gate, OP(sub, 1, gate)), beta));
}

POINTWISE_BACKWARD(_softplus, GIVE(back, 0, OP(_softplus_backward, t.grad, t.a, t.b, t.c)))
POINTWISE_OPERATOR(_softplus, softplus, INTERNAL, "Tensor input, Operand beta, Operand threshold",
                   "softplus, with its settings as operands.", REAL_DTYPE, USES_A | USES_B | USES_C);

POINTWISE_BACKWARD(_softplus_backward, GIVE(back, 0, OP(_softplus_backward, t.grad, t.b, t.c, t.d));
                   GIVE(back, 1, OP(mul, OP(mul, t.grad, t.a), softplus_second_derivative(t.b, t.c, t.d))))
POINTWISE_OPERATOR(_softplus_backward, softplus_backward, INTERNAL, GRAD_AND_INPUT ", Operand beta, Operand threshold",
                   "The gradient of softplus.", REAL_DTYPE, USES_B | USES_C | USES_D,
                   USES_A | USES_B | USES_C | USES_D);

static Tensor *softplus_composite(Call *call) { return OP(_softplus, real_input(call), call->args[1], call->args[2]); }

OPERATOR(softplus, DDP_AS_FUNCTIONAL, "Tensor input, Number beta = 1, Number threshold = 20",
         "log(1 + exp(beta * x)) / beta, and x itself where beta * x is above the threshold.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = softplus_composite, .split = split_like_input);
