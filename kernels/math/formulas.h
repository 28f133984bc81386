// Every pointwise formula, once for all devices.
//
// A row is (name, number of inputs, domain, expression). The inputs are a, b, c and d, of the arithmetic type T.
// A REAL formula exists for float and double, an INTEGER one for int64_t, and an ANY one for all three.
// The math_ functions are in scalar.h.
#ifndef DDP_KERNELS_MATH_FORMULAS_H
#define DDP_KERNELS_MATH_FORMULAS_H

// GELU is x * normal_cdf(x). Its tanh form, x * (1 + tanh(u)) / 2, is x * sigmoid(2u), which is cheaper and keeps its
// digits for negative x. There 2u = x * (GELU_LINEAR + GELU_CUBIC * x^2).
#define NORMAL_PEAK 0.3989422804014327
#define GELU_LINEAR (4 * NORMAL_PEAK)
#define GELU_CUBIC (0.044715 * GELU_LINEAR)
#define NORMAL_DENSITY(x) ((T)NORMAL_PEAK * math_flushed_exp((T)-0.5 * (x) * (x)))
#define GELU_GATE(x) math_sigmoid((x) * ((T)GELU_LINEAR + (T)GELU_CUBIC * (x) * (x)))
// Far out the gate is flat, and an infinite rate times that 0 would be NaN.
#define GELU_GATE_RATE(x) ((T)GELU_LINEAR + (T)(3 * GELU_CUBIC) * ((x) * (x) < (T)1e8 ? (x) * (x) : (T)1e8))

// Where these factors are 0 or flat, an infinite x would make the product NaN instead of its limit. A NaN stays.
#define FAR_OUT ((T)1e30)
#define NOT_FAR_BELOW(x) ((x) < -FAR_OUT ? -FAR_OUT : (x))
#define NOT_FAR_OUT(x) ((x) > FAR_OUT ? FAR_OUT : NOT_FAR_BELOW(x))

// The derivative of x * gate, where the gate is the sigmoid of something that grows at `rate`.
#define GATED_DERIVATIVE(x, gate, rate) ((gate) + (gate) * (1 - (gate)) * NOT_FAR_OUT(x) * (rate))

// Lerp without the difference of its ends, which may be infinite or NaN where the result is not.
#define LERP_BY_ENDS(from, to, weight) \
  ((from) == (to) || (weight) == 0 ? (from) + 0 * (weight) \
   : (weight) == 1                 ? (to) \
                                   : (1 - (weight)) * (from) + (weight) * (to))

#define IS_WITHIN(distance, bound) ((distance) <= (bound) && (distance) < INFINITY)

// Mish is x * tanh(softplus(x)). That gate and its slope are fractions of e = exp(x), and flat beyond x = 20.
#define MISH_FLAT(x) ((x) > 20 ? (T)20 : (x))
#define MISH_EXP(x) math_exp(MISH_FLAT(x))
#define MISH_GATE(e) ((e) * ((e) + 2) / ((e) * ((e) + 2) + 2))
#define MISH_RATE(e) (4 * (e) * ((e) + 1) / (((e) * ((e) + 2) + 2) * ((e) * ((e) + 2) + 2)))

#define HARD_GATE(x) ((CLAMPED(x, (T)3) + 3) * (T)(1.0 / 6))

// The part of x on one side of 0, times a weight. It is 0 for a weight of 0, also where x is infinite.
#define WEIGHTED_PART(weight, is_on_side, x) ((weight) * (((is_on_side) & ((weight) != 0)) ? (x) : (T)0))
#define STRAIGHT_LOSS(x, positive, negative) (WEIGHTED_PART(negative, (x) > 0, x) - WEIGHTED_PART(positive, (x) < 0, x))

// As a quotient: of two products in a sum, a vector loop and its last elements may not fuse the same one with it.
#define TIMES_SIGMOID(weight, x) ((weight) / (1 + math_flushed_exp(-(x))))

#define CLAMPED(x, bound) ((x) > (bound) ? (bound) : (x) < -(bound) ? -(bound) : (x))
#define AT_MOST(x, bound) ((x) < (bound) ? (x) : (bound))
#define HUBER(distance, delta) (AT_MOST(distance, delta) * ((distance) - (T)0.5 * AT_MOST(distance, delta)))

// clang-format off
#define FORMULAS(X) COMMON_FORMULAS(X) SPECIAL_FORMULAS(X)
#define COMMON_FORMULAS(X) EXACT_FORMULAS(X) ACTIVATION_FORMULAS(X)

// These give the same bits on every x86-64 processor.
#define EXACT_FORMULAS(X) \
  X(copy,                 1, ANY,  a) \
  X(neg,                  1, ANY,  math_neg(a)) \
  X(abs,                  1, ANY,  math_abs(a)) \
  X(sign,                 1, ANY,  (T)((a > 0) - (a < 0))) \
  X(exp,                  1, REAL, math_exp(a)) \
  X(expm1,                1, REAL, math_expm1(a)) \
  X(log,                  1, REAL, math_log(a)) \
  X(log1p,                1, REAL, math_log1p(a)) \
  X(sqrt,                 1, REAL, math_sqrt(a)) \
  X(rsqrt,                1, REAL, 1 / math_sqrt(a)) \
  X(sin,                  1, REAL, math_sin(a)) \
  X(cos,                  1, REAL, math_cos(a)) \
  X(tanh,                 1, REAL, math_tanh(a)) \
  X(sigmoid,              1, REAL, 1 / (1 + math_exp(-a))) \
  X(erf,                  1, REAL, math_erf(a)) \
  X(floor,                1, ANY,  math_floor(a)) \
  X(ceil,                 1, ANY,  math_ceil(a)) \
  X(trunc,                1, ANY,  a < 0 ? math_ceil(a) : math_floor(a)) \
  X(round,                1, ANY,  math_round(a)) \
  X(relu,                 1, ANY,  a < 0 ? (T)0 : a) \
  X(isnan,                1, ANY,  (T)math_isnan(a)) \
  X(isfinite,             1, ANY,  (T)math_isfinite(a)) \
  X(logical_not,          1, ANY,  (T)(a == 0)) \
  X(add,                  2, ANY,  math_add(a, b)) \
  X(sub,                  2, ANY,  math_sub(a, b)) \
  X(mul,                  2, ANY,  math_mul(a, b)) \
  X(div,                  2, REAL, a / b) \
  X(pow,                  2, ANY,  math_pow(a, b)) \
  X(maximum,              2, ANY,  math_max(a, b)) \
  X(minimum,              2, ANY,  math_min(a, b)) \
  X(eq,                   2, ANY,  (T)(a == b)) \
  X(ne,                   2, ANY,  (T)(a != b)) \
  X(lt,                   2, ANY,  (T)(a < b)) \
  X(le,                   2, ANY,  (T)(a <= b)) \
  X(gt,                   2, ANY,  (T)(a > b)) \
  X(ge,                   2, ANY,  (T)(a >= b)) \
  X(logical_and,          2, ANY,  (T)((a != 0) & (b != 0))) \
  X(logical_or,           2, ANY,  (T)((a != 0) | (b != 0))) \
  X(logical_xor,          2, ANY,  (T)((a != 0) != (b != 0))) \
  X(bitwise_and,          2, INTEGER, a & b) \
  X(bitwise_or,           2, INTEGER, a | b) \
  X(bitwise_xor,          2, INTEGER, a ^ b) \
  X(relu_backward,        2, REAL, b <= 0 ? (T)0 : a) \
  X(tanh_backward,        2, REAL, a * (1 - b * b)) \
  X(sigmoid_backward,     2, REAL, a * b * (1 - b)) \
  X(leaky_relu,           3, REAL, b > 0 ? a : c == 0 && b == b ? (T)0 : a * c) \
  X(softplus,             3, REAL, a * b > c ? a : math_log1p(math_exp(a * b)) / b) \
  X(softplus_backward,    4, REAL, b * c > d ? a : a * math_sigmoid(b * c)) \
  X(add_scaled,           3, ANY,  math_add(a, math_mul(b, c))) \
  X(triple_product,       3, REAL, a * b * c) \
  X(where,                3, ANY,  a != 0 ? b : c) \
  X(clamp,                3, ANY,  math_min(math_max(a, b), c)) \
  X(addcmul,              4, ANY,  math_add(a, math_mul(math_mul(d, b), c))) \
  X(addcdiv,              4, REAL, a + d * b / c) \
  X(normalize,            4, REAL, (a - b) * c + d) \
  X(nan_to_num,           4, REAL, a != a ? b : a == INFINITY ? c : a == -INFINITY ? d : a) \
  X(isclose,              4, REAL, (T)(a == b || IS_WITHIN(math_abs(a - b), d + c * math_abs(b)))) \
  X(lerp,                 3, REAL, math_abs(b - a) == INFINITY || a == b ? LERP_BY_ENDS(a, b, c) \
                                   : c < (T)0.5 ? a + c * (b - a) : b - (b - a) * (1 - c))

// These are long, and no optimiser needs them to keep replicas equal, so a processor may fuse their products and sums.
#define ACTIVATION_FORMULAS(X) \
  X(gelu,                 1, REAL, NOT_FAR_BELOW(a) * math_normal_cdf(a)) \
  X(gelu_tanh,            1, REAL, NOT_FAR_BELOW(a) * GELU_GATE(a)) \
  X(silu,                 1, REAL, NOT_FAR_BELOW(a) * math_sigmoid(a)) \
  X(log_sigmoid,          1, REAL, (a < 0 ? a : 0) - math_log1p(math_exp(-math_abs(a)))) \
  X(gelu_backward,        2, REAL, a * (math_normal_cdf(b) + NOT_FAR_OUT(b) * NORMAL_DENSITY(b))) \
  X(gelu_tanh_backward,   2, REAL, a * GATED_DERIVATIVE(b, GELU_GATE(b), GELU_GATE_RATE(b))) \
  X(silu_backward,        2, REAL, a * GATED_DERIVATIVE(b, math_sigmoid(b), 1)) \
  X(log_sigmoid_backward, 2, REAL, a * math_sigmoid(-b)) \
  X(softsign,             1, REAL, a / (1 + math_abs(a))) \
  X(elu,                  3, REAL, a > 0 ? a : b * math_expm1(a * c)) \
  X(elu_backward,         4, REAL, b > 0 ? a : a * c * math_exp(b * d)) \
  X(mish,                 1, REAL, NOT_FAR_BELOW(a) * MISH_GATE(MISH_EXP(a))) \
  X(mish_backward,        2, REAL, a * (MISH_GATE(MISH_EXP(b)) + NOT_FAR_BELOW(MISH_FLAT(b)) * MISH_RATE(MISH_EXP(b)))) \
  X(hardsigmoid,          1, REAL, HARD_GATE(a)) \
  X(hardsigmoid_backward, 2, REAL, math_abs(b) >= 3 ? (T)0 : a * (T)(1.0 / 6)) \
  X(hardswish,            1, REAL, NOT_FAR_BELOW(a) * HARD_GATE(a)) \
  X(hardswish_backward,   2, REAL, b <= -3 ? (T)0 : b >= 3 ? a : a * (b * (T)(1.0 / 3) + (T)0.5)) \
  X(within,               4, REAL, b <= c || b >= d ? (T)0 : a) \
  X(logistic_loss,        3, REAL, (b + c) * math_log1p(math_exp(-math_abs(a))) + STRAIGHT_LOSS(a, b, c)) \
  X(huber,                3, REAL, HUBER(math_abs(a - b), c)) \
  X(huber_backward,       4, REAL, a * CLAMPED(b - c, d)) \
  X(logistic_loss_backward, 4, REAL, a * (TIMES_SIGMOID(d, b) - TIMES_SIGMOID(c, -b)))

// These are rare, and written with special.h. They are compiled apart, so that they cost the others no registers on a
// GPU, and no time in a build. They have one input or two.
#define SPECIAL_FORMULAS(X) \
  X(exp2,                 1, REAL, SPECIAL(exp2, a)) \
  X(tan,                  1, REAL, SPECIAL(tan, a)) \
  X(asin,                 1, REAL, SPECIAL(asin, a)) \
  X(acos,                 1, REAL, SPECIAL(acos, a)) \
  X(atan,                 1, REAL, SPECIAL(atan, a)) \
  X(sinh,                 1, REAL, SPECIAL(sinh, a)) \
  X(cosh,                 1, REAL, SPECIAL(cosh, a)) \
  X(asinh,                1, REAL, SPECIAL(asinh, a)) \
  X(acosh,                1, REAL, SPECIAL(acosh, a)) \
  X(atanh,                1, REAL, SPECIAL(atanh, a)) \
  X(sinc,                 1, REAL, a == 0 ? 1 : math_sin((T)M_PI * a) / ((T)M_PI * a)) \
  X(sinc_derivative,      1, REAL, BY_TYPE(sinc_derivative, (T)M_PI * a)) \
  X(logit,                1, REAL, math_log(a / (1 - a))) \
  X(erfc,                 1, REAL, SPECIAL(erfc, a)) \
  X(erfinv,               1, REAL, BY_TYPE(erfinv, a)) \
  X(lgamma,               1, REAL, SPECIAL(log_gamma, a)) \
  X(digamma,              1, REAL, (T)digamma(a)) \
  X(polygamma,            2, REAL, (T)polygamma((int)b, a)) \
  X(gamma_draw,           2, REAL, (T)gamma_draw(a, b)) \
  X(gamma_draw_rate,      2, REAL, (T)gamma_draw_rate(a, b)) \
  X(poisson_draw,         2, REAL, (T)poisson_draw(a, b)) \
  X(atan2,                2, REAL, SPECIAL(atan2, a, b)) \
  X(hypot,                2, REAL, SPECIAL(hypot, a, b)) \
  X(copysign,             2, REAL, (T)copysign((double)a, (double)b)) \
  X(logaddexp,            2, REAL, math_max(a, b) + math_log1p(math_exp(a == b ? (T)0 : -math_abs(a - b)))) \
  X(xlogy,                2, REAL, a * math_log(a == 0 && b == b ? (T)1 : b)) \
  X(xlog1py,              2, REAL, a * math_log1p(a == 0 && b == b ? (T)0 : b)) \
  X(fmod,                 2, REAL, SPECIAL(fmod, a, b)) \
  X(remainder,            2, REAL, BY_TYPE(floored_remainder, SPECIAL(fmod, a, b), b)) \
  X(floor_divide,         2, REAL, BY_TYPE(floored_quotient, a, b, SPECIAL(fmod, a, b))) \
  X(integer_fmod,         2, INTEGER, truncated_remainder(a, b)) \
  X(integer_remainder,    2, INTEGER, floored_remainder_integer(truncated_remainder(a, b), b)) \
  X(integer_trunc_divide, 2, INTEGER, truncated_quotient(a, b)) \
  X(integer_floor_divide, 2, INTEGER, truncated_quotient(a, b) - IS_ROUNDED_UP(truncated_remainder(a, b), b)) \
  X(bitwise_left_shift,   2, INTEGER, b < 0 || b > 63 ? 0 : (T)((uint64_t)a << b)) \
  X(bitwise_right_shift,  2, INTEGER, a >> (b < 0 || b > 63 ? 63 : b))
// clang-format on

#define FORMULA_ENUMERATOR(name, inputs, domain, expression) FORMULA_##name,
typedef enum Formula { FORMULAS(FORMULA_ENUMERATOR) FORMULA_COUNT } Formula;
#undef FORMULA_ENUMERATOR

enum { FIRST_SPECIAL_FORMULA = FORMULA_exp2 };

#endif
