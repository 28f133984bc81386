// Covariance and correlation matrices. Each row of the input is a variable, and each column an observation.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

enum { INPUT, CORRECTION, FREQUENCIES, RELIABILITIES };

static DType result_dtype(const Tensor *input) { return dtype_is_real(input->dtype) ? input->dtype : DTYPE_FLOAT32; }

static Tensor *wide_variables(Tensor *input) {
  REQUIRE(input->ndim <= 2, "input must have at most 2 dimensions, but has shape %s", ints_text(seen_shape(input)));
  return OP(atleast_2d, OP(to, input, dtype_for_arithmetic(result_dtype(input))));
}

static Tensor *checked_weights(Tensor *weights, Tensor *variables, const char *argument) {
  if (!weights) {
    return NULL;
  }
  Ints shape = seen_shape(weights);
  int64_t count = seen_shape(variables).at[1];
  REQUIRE(shape.count == 1 && shape.at[0] == count, "%s has shape %s, but there are %" PRId64 " observations", argument,
          ints_text(shape), count);
  require_each(OP(ge, weights, 0), argument, "is negative or NaN");
  return OP(to, weights, variables->dtype);
}

static Tensor *covariances(Tensor *variables, int64_t correction, Tensor *frequencies, Tensor *reliabilities) {
  Tensor *weights = frequencies ? frequencies : OP(new_ones, variables, INTS(seen_shape(variables).at[1]));
  weights = reliabilities ? OP(mul, weights, reliabilities) : weights;
  Tensor *total = OP(sum, weights);
  Tensor *centred = OP(sub, variables, OP(div, OP(sum, OP(mul, variables, weights), -1, YES), total));
  Tensor *unit = reliabilities ? OP(div, OP(sum, OP(mul, weights, reliabilities)), total) : OP(ones_like, total);
  Tensor *products = OP(matmul, OP(mul, centred, weights), OP(t, centred));
  return OP(div, products, OP(clamp_min, OP(sub, total, OP(mul, unit, correction)), 0));
}

static Tensor *cov_composite(Call *call) {
  Tensor *variables = wide_variables(ARG(INPUT));
  REQUIRE(!ARG(FREQUENCIES) || !dtype_is_real(ARG(FREQUENCIES)->dtype),
          "fweights are counts, so they must be integers; give other weights as aweights");
  Tensor *frequencies = checked_weights(ARG(FREQUENCIES), variables, "fweights");
  Tensor *reliabilities = checked_weights(ARG(RELIABILITIES), variables, "aweights");
  Tensor *matrix = covariances(variables, call->args[CORRECTION].integer, frequencies, reliabilities);
  return OP(to, OP(squeeze, matrix), result_dtype(ARG(INPUT)));
}

// Split weights are gathered, so that every rank finds a wrong one.
static bool split_cov(Call *call) {
  for (int position = FREQUENCIES; position <= RELIABILITIES; position++) {
    if (ARG(position) && is_split(ARG(position))) {
      return false;
    }
  }
  return split_decomposes(call);
}

OPERATOR(cov, DDP_AS_METHOD, "Tensor input, Int correction = 1, Tensor? fweights, Tensor? aweights",
         "The covariances of the rows, whose columns are observations. fweights counts each, and aweights weighs it.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = cov_composite, .split = split_cov);

static Tensor *corrcoef_composite(Call *call) {
  Tensor *matrix = covariances(wide_variables(ARG(INPUT)), 1, NULL, NULL);
  Tensor *deviations = OP(sqrt, OP(diagonal, matrix));
  Tensor *correlations = OP(div, OP(div, matrix, deviations), OP(unsqueeze, deviations, -1));
  return OP(to, OP(squeeze, OP(clamp, correlations, -1, 1)), result_dtype(ARG(INPUT)));
}

OPERATOR(corrcoef, DDP_AS_METHOD, "Tensor input", "Pearson's correlations of the rows, whose columns are observations.",
         .flags = OP_AUTOCAST_FLOAT32, .composite = corrcoef_composite, .split = split_decomposes);
