// Draws from other distributions than the uniform and the standard normal. Each transforms one draw of those, so a
// share of a split tensor gets its part of the whole.
#include <float.h>
#include <math.h>

#include "dispatch/checks.h"
#include "ops/pointwise/pointwise.h"
#include "ops/random/random.h"
#include "ops/shape/creation.h"

// Of the shape that the parameters broadcast to.
static Tensor *draw_for(const Call *call, Tensors parameters, DType dtype, Distribution distribution) {
  int64_t sizes[MAX_DIMS];
  Tensor *values = tensor_empty(broadcast_shape(parameters, sizes), dtype, call->device);
  return fill_drawn(call, values, call->split, distribution, 0, 1);
}

// NaN lies in no range. A GPU is not waited for: it reports the element later, and its flags are returned.
static Tensor *check_within(Tensor *values, double most, const char *argument, const char *range,
                            const char *complaint) {
  if (!values->numel || values->device == DEVICE_META) {
    return NULL;
  }
  if (values->device == DEVICE_CPU) {
    double low = read_number(OP(amin, values)), high = read_number(OP(amax, values));
    REQUIRE(low >= 0 && high <= most, "%s must be %s, but holds %g", argument, range, low >= 0 ? high : low);
    return NULL;
  }
  Tensor *is_within = OP(logical_and, OP(ge, values, 0), most == DBL_MAX ? OP(isfinite, values) : OP(le, values, most));
  require_each(is_within, "element", complaint);
  return is_within;
}
#define REQUIRE_WITHIN(values, most, argument, range) \
  check_within(values, most, argument, range, "of " argument " must be " range)

// ---- With tensors for parameters ----

static Tensor *normal_forward(Call *call) {
  Tensor *mean = ARG(0), *std = ARG(1);
  bool are_numbers = mean->is_number && std->is_number;
  REQUIRE(are_numbers == is_given(call->args[2]), "give size if mean and std are both numbers, and only then");
  REQUIRE(are_numbers || (!is_given(call->args[3]) && !is_given(call->args[4]) && !call->args[5].integer),
          "dtype, device and requires_grad go with size; the result follows mean and std");
  REQUIRE_WITHIN(std, INFINITY, "std", "at least 0");
  if (are_numbers) {
    Tensor *result = creation_empty(call, ints_of(call->args[2]), DTYPE_FLOAT32);
    require_real(result, "the result");
    return fill_drawn(call, result, (Split){0}, RANDOM_NORMAL, read_number(mean), read_number(std));
  }
  for (int arg = 0; arg < 2; arg++) {
    if (!ARG(arg)->is_number) {
      require_real(ARG(arg), arg ? "std" : "mean");
    }
  }
  DType dtype = real_dtype(TENSORS(mean, std));
  Tensor *result = draw_for(call, TENSORS(mean, std), dtype, RANDOM_NORMAL);
  run_map(FORMULA_add_scaled, dtype_for_arithmetic(dtype), result, TENSORS(mean, result, std));
  return result;
}

OPERATOR(normal, DDP_AS_FUNCTION,
         "Operand mean = 0, Operand std = 1, Shape? size, " CREATION_OPTIONS ", " GENERATOR_OPTION,
         "Normal values for each mean and std, or of a size if both are numbers. It has no gradient.",
         .flags = OP_HOST_SCALARS, .forward = normal_forward, .split = split_pointwise);

static Tensor *below(Tensor *uniform, Tensor *probabilities, DType dtype) {
  Tensor *result = dtype == uniform->dtype ? uniform : tensor_empty_like(uniform, dtype);
  run_map(FORMULA_lt, uniform->dtype, result, TENSORS(uniform, probabilities));
  result->sources |= uniform->sources;
  return result;
}

static DType uniform_dtype_for(const Tensor *tensor) {
  return tensor->dtype == DTYPE_FLOAT64 ? DTYPE_FLOAT64 : DTYPE_FLOAT32;
}

static Tensor *bernoulli_forward(Call *call) {
  Tensor *input = ARG(0), *probabilities = is_given(call->args[1]) ? tensor_number(call->args[1].number) : input;
  require_real(probabilities, "input");
  if (probabilities == input) {
    REQUIRE_WITHIN(input, 1, "input", "from 0 to 1");
  } else {
    REQUIRE_WITHIN(probabilities, 1, "p", "from 0 to 1");
  }
  return below(draw_for(call, TENSORS(input), uniform_dtype_for(input), RANDOM_UNIFORM), probabilities, input->dtype);
}

OPERATOR(bernoulli, DDP_AS_METHOD, "Tensor input, Number? p, " GENERATOR_OPTION,
         "1 with the probability that each element gives, or with p, and otherwise 0.", .forward = bernoulli_forward,
         .split = split_pointwise);

static Tensor *bernoulli_in_place(Call *call) {
  Tensor *input = ARG(0), *probabilities = ARG(1)->is_number ? ARG(1) : OP(detach, ARG(1));
  if (!probabilities->is_number) {
    require_real(probabilities, "p");
    probabilities = probabilities->ndim ? OP(expand, probabilities, shape_of(input)) : probabilities;
  }
  REQUIRE_WITHIN(probabilities, 1, "p", "from 0 to 1");
  Tensor *uniform = draw_for_input(call, uniform_dtype_for(input), RANDOM_UNIFORM, 0, 1);
  return replace_input(call, below(uniform, probabilities, uniform->dtype));
}

OPERATOR(bernoulli_, DDP_AS_METHOD, "Tensor input, Operand p = 0.5, " GENERATOR_OPTION,
         "Fills with 1 with probability p, and otherwise 0.", .flags = OP_IN_PLACE | OP_HOST_SCALARS,
         .composite = bernoulli_in_place, .split = split_pointwise);

// For the formulas of kernels/math/sampling.h.
static Tensor *draw_by_formula(Call *call, Formula formula) {
  Tensor *input = ARG(0);
  require_real(input, "input");
  Tensor *is_valid = REQUIRE_WITHIN(input, DBL_MAX, "input", "finite and at least 0");
  input = is_valid ? OP(where, is_valid, input, 1) : input; // A draw for another parameter might never end.
  Tensor *result = tensor_empty(shape_of(input), input->dtype, input->device);
  run_map(formula, DTYPE_FLOAT64, result,
          TENSORS(input, draw_for(call, TENSORS(input), DTYPE_FLOAT64, RANDOM_UNIFORM)));
  return marked_as_drawn(call, result, call->split);
}

static Tensor *poisson_forward(Call *call) { return draw_by_formula(call, FORMULA_poisson_draw); }

OPERATOR(poisson, DDP_AS_METHOD, "Tensor input, " GENERATOR_OPTION,
         "Poisson counts, at the rate that each element gives.", .forward = poisson_forward, .split = split_pointwise);

static Tensor *standard_gamma_forward(Call *call) {
  Tensor *result = draw_by_formula(call, FORMULA_gamma_draw);
  save(call, 0, ARG(0));
  save(call, 1, result);
  return result;
}

static void standard_gamma_backward(const Backward *back) {
  GIVE(back, 0, OP(mul, back->grad, OP(_gamma_draw_rate, saved(back, 0), saved(back, 1))));
}

OPERATOR(_standard_gamma, INTERNAL, "Tensor input, " GENERATOR_OPTION,
         "Gamma values of these shapes and rate 1, with the gradient at a fixed quantile.",
         .forward = standard_gamma_forward, .backward = standard_gamma_backward, .split = split_pointwise);

// This derivative has no closed form. A central difference in float64 has nine digits.
static Tensor *rate_by_shape(Tensor *shape, Tensor *x) {
  const double step = 1e-5;
  Tensor *wide = OP(double, shape);
  Tensor *above = OP(_gamma_draw_rate, OP(mul, wide, 1 + step), OP(double, x));
  Tensor *under = OP(_gamma_draw_rate, OP(mul, wide, 1 - step), OP(double, x));
  return OP(div, OP(sub, above, under), OP(mul, wide, 2 * step));
}

// From the density's conservation: d(density)/d(shape) + d(density * rate)/dx = 0.
static Tensor *rate_by_draw(Tensor *shape, Tensor *x, Tensor *rate) {
  Tensor *by_shape = OP(sub, OP(log, x), OP(digamma, shape)), *by_draw = OP(sub, OP(div, OP(sub, shape, 1), x), 1);
  return OP(neg, OP(addcmul, by_shape, rate, by_draw));
}

POINTWISE_BACKWARD(_gamma_draw_rate, GIVE(back, 0, OP(mul, t.grad, rate_by_shape(t.a, t.b)));
                   GIVE(back, 1, OP(mul, t.grad, rate_by_draw(t.a, t.b, t.y))))
POINTWISE_OPERATOR(_gamma_draw_rate, gamma_draw_rate, INTERNAL, "Tensor shape, Tensor x",
                   "The derivative of a gamma draw by its shape.", REAL_DTYPE, USES_A | USES_B,
                   USES_A | USES_B | USES_Y);

// ---- In place, with numbers for parameters ----

static Tensor *map_in_place(Formula formula, Tensor *values) {
  run_map(formula, values->dtype, values, TENSORS(values));
  return values;
}

static Tensor *scaled_in_place(Tensor *values, double offset, double factor) {
  run_map(FORMULA_add_scaled, values->dtype, values, TENSORS(tensor_number(offset), values, tensor_number(factor)));
  return values;
}

// The logarithms of uniform values that are neither 0 nor 1, so that they are finite and below 0.
static Tensor *negated_exponentials(const Call *call, DType dtype) {
  return map_in_place(FORMULA_log,
                      draw_for_input(call, dtype, RANDOM_UNIFORM, dtype == DTYPE_FLOAT64 ? 0x1p-54 : 0x1p-25, 1));
}

static double positive_number(const Call *call, int arg, const char *argument) {
  double number = call->args[arg].number;
  require_real(ARG(0), "input");
  REQUIRE(number > 0 && number < INFINITY, "%s must be finite and above 0, not %g", argument, number);
  return number;
}

static Tensor *exponential_composite(Call *call) {
  double rate = positive_number(call, 1, "lambd");
  return replace_input(call, scaled_in_place(negated_exponentials(call, uniform_dtype_for(ARG(0))), 0, -1 / rate));
}

static Tensor *geometric_composite(Call *call) {
  double p = call->args[1].number;
  REQUIRE(p > 0 && p < 1, "p must lie strictly between 0 and 1, not %g", p);
  REQUIRE(ARG(0)->dtype != DTYPE_BOOL, "input must hold numbers, not bool");
  Tensor *waits = scaled_in_place(negated_exponentials(call, DTYPE_FLOAT64), 0, 1 / log1p(-p));
  return replace_input(call, map_in_place(FORMULA_ceil, waits));
}

static Tensor *log_normal_composite(Call *call) {
  double std = positive_number(call, 2, "std");
  Tensor *logarithms = draw_for_input(call, uniform_dtype_for(ARG(0)), RANDOM_NORMAL, call->args[1].number, std);
  return replace_input(call, map_in_place(FORMULA_exp, logarithms));
}

static Tensor *cauchy_composite(Call *call) {
  double sigma = positive_number(call, 2, "sigma");
  Tensor *angles = draw_for_input(call, uniform_dtype_for(ARG(0)), RANDOM_UNIFORM, -M_PI_2, M_PI_2);
  return replace_input(call, scaled_in_place(map_in_place(FORMULA_tan, angles), call->args[1].number, sigma));
}

#define FILLING_OPERATOR(id, parameters, help, function) \
  OPERATOR(id, DDP_AS_METHOD, "Tensor input, " parameters ", " GENERATOR_OPTION, help, .flags = OP_IN_PLACE, \
           .composite = (function), .split = split_like_input)

FILLING_OPERATOR(exponential_, "Number lambd = 1", "Fills with exponential values of rate lambd.",
                 exponential_composite);
FILLING_OPERATOR(geometric_, "Number p", "Fills with the numbers of trials up to a first success of probability p.",
                 geometric_composite);
FILLING_OPERATOR(log_normal_, "Number mean = 1, Number std = 2", "Fills with values whose logarithms are normal.",
                 log_normal_composite);
FILLING_OPERATOR(cauchy_, "Number median = 0, Number sigma = 1", "Fills with Cauchy values.", cauchy_composite);
