// Powers. Those that people write most are a few products, which cost far less than the general formula.
#include <math.h>

#include "ops/pointwise/pointwise.h"

// ---- Any exponent ----

static Tensor *base_gradient(Terms t) {
  if (t.b->is_number) {
    double exponent = read_number(t.b);
    return OP(mul, t.grad, exponent == 0 ? tensor_number(0) : OP(mul, OP(pow, t.a, exponent - 1), exponent));
  }
  // Where the exponent is 0 the derivative is 0, even at a base of 0.
  Tensor *exponent = OP(to, t.b, t.grad->dtype);
  return OP(mul, OP(mul, t.grad, exponent), OP(pow, t.a, OP(where, OP(eq, exponent, 0), 1, OP(sub, exponent, 1))));
}

static Tensor *exponent_gradient(Terms t) {
  Tensor *base = OP(to, t.a, t.grad->dtype);
  Tensor *is_flat = OP(logical_and, OP(eq, base, 0), OP(ge, t.b, 0));
  return OP(mul, OP(mul, t.grad, t.y), OP(log, OP(where, is_flat, 1, base)));
}

POINTWISE_BACKWARD(_pow, GIVE(back, 0, base_gradient(t)); GIVE(back, 1, exponent_gradient(t)))
POINTWISE_OPERATOR(_pow, pow, INTERNAL, "Operand input, Operand exponent", "input ^ exponent.", SAME_DTYPE,
                   USES_A | USES_B, USES_A | USES_B | USES_Y);

// ---- Small whole exponents, and the halves between them ----

// Each factor adds up to half a unit in the last place to the error.
enum { MOST_FACTORS = 8 };

static bool is_small_exponent(double exponent) {
  return fabs(exponent) <= MOST_FACTORS && 2 * exponent == rint(2 * exponent) && exponent != 0 && exponent != 1;
}

// `dtype` is the result's. The values on the way are kept in its arithmetic type.
static Tensor *apply(Formula formula, Tensors inputs, DType dtype, Device device) {
  return pointwise_map(formula, dtype_for_arithmetic(dtype), inputs, dtype, device);
}

// NOLINTNEXTLINE(misc-no-recursion): the exponent halves.
static Tensor *whole_power(Tensor *base, int exponent, DType dtype, Device device) {
  if (exponent == 1) {
    return base;
  }
  Tensor *half = whole_power(base, exponent / 2, dtype_for_arithmetic(dtype), device);
  return exponent % 2 ? apply(FORMULA_triple_product, TENSORS(half, half, base), dtype, device)
                      : apply(FORMULA_mul, TENSORS(half, half), dtype, device);
}

// base ^ (whole + 0.5). As in C, that of -infinity is infinity, and that of -0 is 0.
static Tensor *power_with_half(Tensor *base, int whole, DType dtype, Device device) {
  DType wide = dtype_for_arithmetic(dtype);
  Tensor *infinity = tensor_number(INFINITY);
  Tensor *radicand = apply(FORMULA_nan_to_num, TENSORS(base, tensor_number(NAN), infinity, infinity), wide, device);
  Tensor *root = apply(FORMULA_sqrt, TENSORS(radicand), wide, device);
  Tensor *product = apply(FORMULA_mul, TENSORS(root, whole_power(base, whole, wide, device)), wide, device);
  return apply(FORMULA_abs, TENSORS(product), dtype, device);
}

static Tensor *small_power_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  double exponent = call->args[1].number, size = fabs(exponent);
  DType dtype = promoted_dtype(TENSORS(input));
  save(call, 0, input);
  // As in PyTorch, these two are sqrt and rsqrt even at -0 and -infinity.
  if (size == 0.5) {
    return apply(exponent > 0 ? FORMULA_sqrt : FORMULA_rsqrt, TENSORS(input), dtype, call->device);
  }
  DType kept = exponent > 0 ? dtype : dtype_for_arithmetic(dtype);
  Tensor *power = size == floor(size) ? whole_power(input, (int)size, kept, call->device)
                                      : power_with_half(input, (int)size, kept, call->device);
  return exponent > 0 ? power : apply(FORMULA_div, TENSORS(tensor_number(1), power), dtype, call->device);
}

// The gradients of the separate products would take several passes each.
static void small_power_backward(const Backward *back) {
  double exponent = back->args[1].number;
  Tensor *lower = exponent == 2 ? saved(back, 0) : OP(pow, saved(back, 0), exponent - 1);
  GIVE(back, 0, OP(_triple_product, back->grad, lower, exponent));
}

OPERATOR(_small_power, INTERNAL, "Tensor input, Number exponent", "A power of real numbers, by products and a root.",
         .flags = OP_TAKES_DEFERRED, .forward = small_power_forward, .backward = small_power_backward,
         .split = split_like_input);

POINTWISE_BACKWARD(_triple_product, GIVE(back, 0, OP(_triple_product, t.grad, t.b, t.c));
                   GIVE(back, 1, OP(_triple_product, t.grad, t.a, t.c)))
POINTWISE_OPERATOR(_triple_product, triple_product, INTERNAL, "Tensor input, Tensor other, Operand factor",
                   "input * other * factor, for a constant factor.", REAL_DTYPE, USES_B | USES_C, USES_A | USES_C);

// ---- Choosing between them ----

static Tensor *pow_composite(Call *call) {
  Tensor *input = call->args[0].tensor, *exponent = call->args[1].tensor;
  double number = exponent->is_number ? read_number(exponent) : NAN;
  REQUIRE(!(number < 0) || dtype_is_real(promoted_dtype(TENSORS(input, exponent))),
          "%s cannot be raised to the negative power %g; convert it with :float()", tensor_text(input), number);
  if (dtype_is_real(input->dtype) && (number == 1 || is_small_exponent(number))) {
    return number == 1 ? OP(mul, input, exponent) : OP(_small_power, input, number);
  }
  return OP(_pow, input, exponent);
}

OPERATOR(pow, DDP_AS_METHOD, "Operand input, Operand exponent", "input ^ exponent.",
         .flags = POINTWISE_FLAGS | OP_AUTOCAST_FLOAT32, .composite = pow_composite, .split = split_pointwise);
