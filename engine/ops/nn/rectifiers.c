// The relatives of relu: exponential, piecewise, gated and learned ones.
#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "ops/nn/selu.h"
#include "ops/pointwise/pointwise.h"

// Applies `function` to the input or, if the last argument says so, in place.
static Tensor *activated(Call *call, Tensor *(*function)(Tensor *x, const Value *args)) {
  require_real(ARG(0), "input");
  if (!call->args[call->arg_count - 1].integer) {
    return function(ARG(0), call->args);
  }
  return OP(copy_, ARG(0), function(OP(clone, ARG(0)), call->args));
}

// Declares the operator for the function of this name.
#define ACTIVATION_OPERATOR(id, settings, help) \
  static Tensor *id##_composite(Call *call) { return activated(call, id); } \
  OPERATOR(id, DDP_AS_FUNCTIONAL, "Tensor input, " settings "Bool inplace = false", help, .flags = OP_TAKES_DEFERRED, \
           .composite = id##_composite, .split = split_like_input)

#define WITHOUT_SETTINGS(id, expression) \
  static Tensor *id(Tensor *x, const Value *args) { \
    (void)args; \
    return expression; \
  }

// ---- Exponential ----

POINTWISE_BACKWARD(_elu, GIVE(back, 0, OP(_elu_backward, t.grad, t.a, read_number(t.b) * read_number(t.c), t.c)))
POINTWISE_OPERATOR(_elu, elu, INTERNAL, "Tensor input, Operand alpha, Operand rate",
                   "x where it is positive, and alpha * expm1(rate * x) elsewhere. Both are plain numbers.", REAL_DTYPE,
                   USES_A | USES_B | USES_C);

static Tensor *elu_second_derivative(Terms t) {
  Tensor *bend = OP(_elu_backward, OP(mul, OP(mul, t.grad, t.a), t.d), t.b, t.c, t.d);
  return OP(where, OP(gt, t.b, 0), 0, bend);
}

POINTWISE_BACKWARD(_elu_backward, GIVE(back, 0, OP(_elu_backward, t.grad, t.b, t.c, t.d));
                   GIVE(back, 1, elu_second_derivative(t)))
POINTWISE_OPERATOR(_elu_backward, elu_backward, INTERNAL, "Tensor grad, Tensor input, Operand slope, Operand rate",
                   "The gradient of _elu.", REAL_DTYPE, USES_B | USES_C | USES_D, USES_A | USES_B | USES_C | USES_D);

static Tensor *elu(Tensor *x, const Value *args) { return OP(_elu, x, args[1], 1); }
ACTIVATION_OPERATOR(elu, "Number alpha = 1, ", "x where it is positive, and alpha * (exp(x) - 1) elsewhere.");

static Tensor *celu(Tensor *x, const Value *args) {
  REQUIRE(args[1].number != 0, "alpha must not be 0");
  return OP(_elu, x, args[1], 1 / args[1].number);
}
ACTIVATION_OPERATOR(celu, "Number alpha = 1, ", "x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere.");

WITHOUT_SETTINGS(selu, OP(mul, OP(_elu, x, SELU_ALPHA, 1), SELU_SCALE))
ACTIVATION_OPERATOR(selu, "", "elu with the scales that keep a mean of 0 and a variance of 1.");

// Further out mish is straight even in float64, and an infinite x would make a NaN.
static Tensor *mish_second_derivative(Tensor *input) {
  Tensor *x = OP(clamp, input, -1000, 1000), *slope = OP(sigmoid, x), *gate = OP(tanh, OP(softplus, x, 1, 40));
  Tensor *turn = OP(sub, OP(sub, 1, slope), OP(mul, gate, slope), 2);
  return OP(mul, OP(_tanh_backward, slope, gate), OP(add, OP(mul, x, turn), 2));
}

POINTWISE_BACKWARD(_mish, GIVE(back, 0, BACKWARD_IN_PLACE(mish_backward, t.grad, t.a)))
POINTWISE_OPERATOR(_mish, mish, INTERNAL, "Tensor input", "mish, into new memory.", REAL_DTYPE, USES_A);
BACKWARD_OPERATOR(_mish_backward, mish_backward, "Tensor grad, Tensor input", "The gradient of mish.", USES_A | USES_B,
                  OP(mul, OP(mul, t.grad, t.a), mish_second_derivative(t.b)));

WITHOUT_SETTINGS(mish, OP(_mish, x))
ACTIVATION_OPERATOR(mish, "", "x * tanh(softplus(x)).");

// ---- Piecewise ----

POINTWISE_BACKWARD(_within, GIVE(back, 0, OP(_within, t.grad, t.b, t.c, t.d)); GIVE(back, 1, FLAT))
POINTWISE_OPERATOR(_within, within, INTERNAL, "Tensor values, Tensor input, Operand low, Operand high",
                   "The values, with zeros where the input is not strictly between the bounds.", REAL_DTYPE,
                   USES_B | USES_C | USES_D);

POINTWISE_BACKWARD(_hardtanh, GIVE(back, 0, OP(_within, t.grad, t.a, t.b, t.c)))
POINTWISE_OPERATOR(_hardtanh, clamp, INTERNAL, "Tensor input, Operand low, Operand high",
                   "clamp, with no gradient on the bounds.", REAL_DTYPE, USES_A | USES_B | USES_C);

static Tensor *hardtanh(Tensor *x, const Value *args) {
  REQUIRE(args[1].number <= args[2].number, "min_val is %g, which is more than max_val, %g", args[1].number,
          args[2].number);
  return OP(_hardtanh, x, args[1], args[2]);
}
ACTIVATION_OPERATOR(hardtanh, "Number min_val = -1, Number max_val = 1, ", "x, held between two bounds.");

WITHOUT_SETTINGS(relu6, OP(_hardtanh, x, 0, 6))
ACTIVATION_OPERATOR(relu6, "", "x, held between 0 and 6.");

POINTWISE_BACKWARD(_hardsigmoid, GIVE(back, 0, BACKWARD_IN_PLACE(hardsigmoid_backward, t.grad, t.a)))
POINTWISE_OPERATOR(_hardsigmoid, hardsigmoid, INTERNAL, "Tensor input", "hardsigmoid, into new memory.", REAL_DTYPE,
                   USES_A);
BACKWARD_OPERATOR(_hardsigmoid_backward, hardsigmoid_backward, "Tensor grad, Tensor input",
                  "The gradient of hardsigmoid.", USES_NONE, FLAT);

WITHOUT_SETTINGS(hardsigmoid, OP(_hardsigmoid, x))
ACTIVATION_OPERATOR(hardsigmoid, "", "x / 6 + 1 / 2, held between 0 and 1.");

POINTWISE_BACKWARD(_hardswish, GIVE(back, 0, BACKWARD_IN_PLACE(hardswish_backward, t.grad, t.a)))
POINTWISE_OPERATOR(_hardswish, hardswish, INTERNAL, "Tensor input", "hardswish, into new memory.", REAL_DTYPE, USES_A);
BACKWARD_OPERATOR(_hardswish_backward, hardswish_backward, "Tensor grad, Tensor input", "The gradient of hardswish.",
                  USES_A | USES_B, OP(_within, OP(div, OP(mul, t.grad, t.a), 3), t.b, -3, 3));

WITHOUT_SETTINGS(hardswish, OP(_hardswish, x))
ACTIVATION_OPERATOR(hardswish, "", "x * hardsigmoid(x).");

static Tensor *threshold(Tensor *x, const Value *args) { return OP(where, OP(le, x, args[1]), args[2], x); }
ACTIVATION_OPERATOR(threshold, "Number threshold, Number value, ",
                    "x where it is above the threshold, and value elsewhere.");

// ---- Shrinking ----

static Tensor *hardshrink_composite(Call *call) {
  require_real(ARG(0), "input");
  return OP(where, OP(le, OP(abs, OP(detach, ARG(0))), call->args[1]), 0, ARG(0));
}

OPERATOR(hardshrink, DDP_AS_FUNCTIONAL, "Tensor input, Number lambd = 0.5", "x, or 0 where it is within lambd of 0.",
         .flags = OP_TAKES_DEFERRED, .composite = hardshrink_composite, .split = split_like_input);

static Tensor *softshrink_composite(Call *call) {
  double lambd = call->args[1].number;
  require_real(ARG(0), "input");
  REQUIRE(lambd >= 0, "lambd must be at least 0, not %g", lambd);
  return OP(sub, OP(hardshrink, ARG(0), lambd), OP(mul, OP(sign, OP(hardshrink, OP(detach, ARG(0)), lambd)), lambd));
}

OPERATOR(softshrink, DDP_AS_FUNCTIONAL, "Tensor input, Number lambd = 0.5", "x, moved towards 0 by up to lambd.",
         .flags = OP_TAKES_DEFERRED, .composite = softshrink_composite, .split = split_like_input);

static Tensor *tanhshrink_composite(Call *call) {
  require_real(ARG(0), "input");
  Tensor *x = OP(to, ARG(0), dtype_for_arithmetic(ARG(0)->dtype));
  return OP(to, OP(sub, x, OP(tanh, x)), ARG(0)->dtype);
}

OPERATOR(tanhshrink, DDP_AS_FUNCTIONAL, "Tensor input", "x - tanh(x).", .flags = OP_TAKES_DEFERRED,
         .composite = tanhshrink_composite, .split = split_like_input);

// ---- With slopes that are learned or drawn ----

static Tensor *prelu_composite(Call *call) {
  Tensor *input = ARG(0), *weight = ARG(1);
  require_real(input, "input");
  require_dtype(weight, input->dtype, "weight");
  int64_t slopes = seen_by_script(weight).numel, channels = input->ndim < 2 ? 1 : seen_shape(input).at[1];
  REQUIRE(weight->ndim <= 1 && (slopes == 1 || slopes == channels),
          "weight must hold one slope, or one for each of the %" PRId64 " channels, but has shape %s", channels,
          ints_text(seen_shape(weight)));
  int64_t shape[MAX_DIMS] = {slopes, 1, 1, 1, 1, 1, 1, 1};
  return OP(_leaky_relu, input, OP(detach, input),
            OP(reshape, weight, ((Ints){shape, slopes == 1 ? 0 : input->ndim - 1})));
}

OPERATOR(prelu, DDP_AS_FUNCTIONAL, "Tensor input, Tensor weight",
         "leaky_relu with a tensor of slopes: one, or one for each channel of (N, C, ...).",
         .flags = OP_AUTOCAST_BFLOAT16 | OP_TAKES_DEFERRED, .composite = prelu_composite, .split = split_decomposes);

static Tensor *rrelu(Tensor *x, const Value *args) {
  double lower = args[1].number, upper = args[2].number;
  REQUIRE(lower <= upper, "lower is %g, which is more than upper, %g", lower, upper);
  if (!args[3].integer) {
    return OP(leaky_relu, x, (lower + upper) / 2);
  }
  return OP(_leaky_relu, x, OP(detach, x), OP(add, OP(mul, OP(rand_like, x), upper - lower), lower));
}

static Tensor *rrelu_composite(Call *call) { return activated(call, rrelu); }

OPERATOR(rrelu, DDP_AS_FUNCTIONAL,
         "Tensor input, Number lower = 0.125, Number upper = 0.3333333333333333, Bool training = false, "
         "Bool inplace = false",
         "leaky_relu with slopes that are drawn between two bounds in training, and are their mean otherwise.",
         .composite = rrelu_composite, .split = split_decomposes);

// ---- Gated ----

static Tensor *glu_composite(Call *call) {
  Tensor *input = ARG(0);
  require_real(input, "input");
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  REQUIRE(input->ndim > 0 && input->shape[dim] % 2 == 0, "dimension %d of input %s must have an even size", dim + 1,
          ints_text(shape_of(input)));
  Value halves[DDP_MAX_RESULTS];
  OP_RESULTS(halves, split, input, INTS(input->shape[dim] / 2, input->shape[dim] / 2), dim);
  return OP(mul, halves[0].tensors[0], OP(sigmoid, halves[0].tensors[1]));
}

OPERATOR(glu, DDP_AS_FUNCTIONAL, "Tensor input, Dim dim = -1", "a * sigmoid(b), for the halves a and b of a dimension.",
         .flags = OP_TAKES_DEFERRED, .composite = glu_composite, .split = split_along_dims);
