// Reductions that are built from sums and extremes.
#include <float.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/reduce/reductions.h"

// It centres first, since the mean of squares less the squared mean cancels badly.
static Tensor *wide_variance(const Call *call) {
  Tensor *input = call->args[0].tensor;
  Value dims = call->args[1], unbiased = call->args[2], correction = call->args[4];
  require_real(input, "input");
  REQUIRE(!is_given(unbiased) || !is_given(correction), "give unbiased or correction, not both");
  double lost = is_given(correction) ? correction.number : is_given(unbiased) ? (double)unbiased.integer : 1;
  Tensor seen = seen_by_script(input);
  double freedom = (double)reduced_count(shape_of(&seen), dim_set_or_all(dims, input->ndim)) - lost;
  Tensor *wide = widened(input);
  Tensor *centred = OP(sub, wide, OP(mean, wide, dims, YES));
  return OP(div, OP(sum, OP(mul, centred, centred), dims, call->args[3]), freedom > 0 ? freedom : 0.0);
}

// sum ^ (1 / p), with a gradient of 0 rather than NaN where the sum is 0.
static Tensor *root(Tensor *sum, double p) {
  Tensor *is_zero = sum->requires_grad && p > 0 ? OP(eq, sum, 0) : NULL;
  Tensor *safe = is_zero ? OP(where, is_zero, 1, sum) : sum;
  Tensor *result = p == 2 ? OP(sqrt, safe) : OP(pow, safe, 1 / p);
  return is_zero ? OP(where, is_zero, 0, result) : result;
}

static Tensor *var_composite(Call *call) { return OP(to, wide_variance(call), call->args[0].tensor->dtype); }
static Tensor *std_composite(Call *call) { return OP(to, root(wide_variance(call), 2), call->args[0].tensor->dtype); }

#define SPREAD "Tensor input, Dims? dim, Bool? unbiased, Bool keepdim = false, Number? correction"

// Along other dimensions each rank reduces its share. Along the split one, the sums in the formula are all-reduced.
static bool split_statistic(Call *call, int dims, int keepdim) {
  return split_reduces_others(call, dim_set_or_all(call->args[dims], ARG(0)->ndim), call->args[keepdim].integer) ||
         split_decomposes(call);
}

static bool split_spread(Call *call) { return split_statistic(call, 1, 3); }
static bool split_norm(Call *call) { return split_statistic(call, 2, 3); }
static bool split_logsumexp(Call *call) { return split_statistic(call, 1, 2); }

OPERATOR(var, DDP_AS_METHOD, SPREAD, "The variance, divided by N - correction; that is 1 by default.",
         .flags = OP_TAKES_DEFERRED, .composite = var_composite, .split = split_spread);
OPERATOR(std, DDP_AS_METHOD, SPREAD, "The square root of var.", .flags = OP_TAKES_DEFERRED, .composite = std_composite,
         .split = split_spread);

static Tensor *spread_and_mean(Call *call, Tensor *spread) {
  add_result(call, VALUE(OP(mean, ARG(0), call->args[1], call->args[3])));
  return spread;
}

static Tensor *var_mean_composite(Call *call) { return spread_and_mean(call, var_composite(call)); }
static Tensor *std_mean_composite(Call *call) { return spread_and_mean(call, std_composite(call)); }

OPERATOR(var_mean, DDP_AS_FUNCTION, SPREAD, "var, and then mean.", .flags = OP_TAKES_DEFERRED,
         .composite = var_mean_composite, .split = split_spread);
OPERATOR(std_mean, DDP_AS_FUNCTION, SPREAD, "std, and then mean.", .flags = OP_TAKES_DEFERRED,
         .composite = std_mean_composite, .split = split_spread);

static Tensor *nanmean_composite(Call *call) {
  Tensor *input = is_given(call->args[3]) ? OP(to, ARG(0), call->args[3]) : ARG(0);
  require_real(input, "input");
  DType wide = dtype_for_arithmetic(input->dtype);
  Tensor *count = OP(sum, OP(eq, input, input), call->args[1], call->args[2], wide);
  return OP(to, OP(div, OP(nansum, input, call->args[1], call->args[2], wide), count), input->dtype);
}

OPERATOR(nanmean, DDP_AS_METHOD, REDUCTION ", DType? dtype", "mean, of all but NaNs.", .composite = nanmean_composite,
         .split = split_decomposes);

static Tensor *wide_norm(Tensor *input, double p, Value dims, Value keepdim) {
  if (p == 2) {
    return root(OP(sum, OP(mul, input, input), dims, keepdim), 2);
  }
  if (p == 0) {
    return OP(sum, OP(abs, OP(sign, OP(where, OP(isnan, input), 1, input))), dims, keepdim);
  }
  Tensor *sizes = OP(abs, input);
  if (isinf(p)) {
    return p > 0 ? OP(amax, sizes, dims, keepdim) : OP(amin, sizes, dims, keepdim);
  }
  if (p > 0 && p < 1 && sizes->requires_grad) {
    // Such a power is infinitely steep at 0, where the norm's gradient is taken as 0.
    return root(OP(sum, root(sizes, 1 / p), dims, keepdim), p);
  }
  if (p < 0 && sizes->requires_grad) {
    // An element of 0 has an infinite power, and makes the norm 0, with a gradient of 0.
    Tensor *powers = OP(pow, OP(where, OP(eq, sizes, 0), 1, sizes), p);
    return OP(mul, root(OP(sum, powers, dims, keepdim), p), OP(all, sizes, dims, keepdim));
  }
  return p == 1 ? OP(sum, sizes, dims, keepdim) : root(OP(sum, OP(pow, sizes, p), dims, keepdim), p);
}

static Tensor *norm_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  require_real(input, "input");
  return OP(to, wide_norm(widened(input), call->args[1].number, call->args[2], call->args[3]), input->dtype);
}

OPERATOR(norm, DDP_AS_METHOD, "Tensor input, Number p = 2, Dims? dim, Bool keepdim = false",
         "The p-norm over some or all dimensions. p may be math.huge.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .composite = norm_composite, .split = split_norm);

// The largest value, which keeps exp in range and cancels out of the result. It is finite, since inf - inf is NaN.
static Tensor *shift_for(Tensor *input, Value dims) {
  if (!seen_by_script(input).numel) {
    return OP(sum, OP(detach, input), dims, YES);
  }
  double bound = input->dtype == DTYPE_FLOAT64 ? DBL_MAX : FLT_MAX;
  return OP(clamp, OP(amax, OP(detach, input), dims, YES), -bound, bound);
}

static Tensor *logsumexp_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  DType dtype = dtype_is_real(input->dtype) ? input->dtype : DTYPE_FLOAT32;
  Tensor *wide = OP(to, input, dtype_for_arithmetic(dtype));
  Tensor *shift = shift_for(wide, call->args[1]);
  Tensor *logs = OP(log, OP(sum, OP(exp, OP(sub, wide, shift)), call->args[1], call->args[2]));
  return OP(to, OP(add, logs, OP(reshape, shift, shape_of(logs))), dtype);
}

OPERATOR(logsumexp, DDP_AS_METHOD, "Tensor input, Dims? dim, Bool keepdim = false",
         "log(sum(exp(x))), without overflow.", .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED,
         .composite = logsumexp_composite, .split = split_logsumexp);
