// Instance norm and local response norm, which are written with other operators.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

enum { INPUT, RUNNING_MEAN, RUNNING_VAR, WEIGHT, BIAS, USES_INPUT, MOMENTUM, EPS };

static void move_towards(Tensor *running, Tensor *of_samples, Value momentum) {
  running = OP(detach, running);
  OP(copy_, running, OP(lerp, OP(to, running, of_samples->dtype), OP(mean, of_samples, 0), momentum));
}

static Tensor *instance_norm_composite(Call *call) {
  const Value *args = call->args;
  Tensor *input = ARG(INPUT), *mean = ARG(RUNNING_MEAN), *variance = ARG(RUNNING_VAR);
  Ints shape = seen_shape(input);
  REQUIRE(input->ndim >= 3, "input must have shape (N, C, ...) with 3 dimensions or more, not %s", ints_text(shape));
  if (!args[USES_INPUT].integer) {
    return OP(batch_norm, input, mean, variance, args[WEIGHT], args[BIAS], NO, 0, args[EPS]);
  }
  REQUIRE(shape_numel((Ints){shape.at + 2, shape.count - 2}) != 1,
          "each channel of a sample needs more than one value, but input has shape %s", ints_text(shape));
  REQUIRE(!mean == !variance, "give both running_mean and running_var, or neither");
  for (int arg = RUNNING_MEAN; mean && arg <= RUNNING_VAR; arg++) {
    Tensor running = seen_by_script(ARG(arg));
    require_real(&running, arg == RUNNING_MEAN ? "running_mean" : "running_var");
    require_shape(&running, INTS(shape.at[1]), arg == RUNNING_MEAN ? "running_mean" : "running_var");
  }
  Tensor *result = OP(group_norm, input, shape.at[1] ? shape.at[1] : 1, args[WEIGHT], args[BIAS], args[EPS]);
  if (mean && shape_numel(shape) > 0) {
    Tensor *values = OP(flatten, OP(to, OP(detach, input), dtype_for_arithmetic(input->dtype)), 2, -1);
    move_towards(mean, OP(mean, values, 2), args[MOMENTUM]);
    move_towards(variance, OP(var, values, 2), args[MOMENTUM]);
  }
  return result;
}

// The running statistics are means over the whole batch.
static bool split_instance_norm(Call *call) {
  if (ARG(RUNNING_MEAN) && call->args[USES_INPUT].integer) {
    before_split_collective();
  }
  return split_decomposes(call);
}

OPERATOR(instance_norm, DDP_AS_FUNCTIONAL,
         "Tensor input, Tensor? running_mean, Tensor? running_var, Tensor? weight, Tensor? bias, "
         "Bool use_input_stats = true, Number momentum = 0.1, Number eps = 1e-5",
         "Normalises each channel of each sample of (N, C, ...), and moves the running statistics if they are given.",
         .composite = instance_norm_composite, .split = split_instance_norm);

static Tensor *local_response_norm_composite(Call *call) {
  const Value *args = call->args;
  int64_t size = args[1].integer;
  require_real(ARG(INPUT), "input");
  REQUIRE(ARG(INPUT)->ndim >= 3, "input must have shape (N, C, ...) with 3 dimensions or more, not %s",
          ints_text(shape_of(ARG(INPUT))));
  REQUIRE(size > 0 && size <= INT32_MAX, "size must be from 1 to %d, not %" PRId64, INT32_MAX, size);
  if (ARG(INPUT)->shape[1] == 0) {
    return OP(clone, ARG(INPUT));
  }
  Tensor *x = OP(to, ARG(INPUT), dtype_for_arithmetic(ARG(INPUT)->dtype));
  // As images whose rows are the channels, and whose channels, which pooling has adjacent, are the pixels.
  Tensor *squares =
      OP(permute, OP(reshape, OP(square, x), INTS(x->shape[0], x->shape[1], 1, reduced_count(shape_of(x), ~3U))),
         INTS(0, 3, 1, 2));
  Tensor *means = OP(narrow, OP(avg_pool2d, squares, INTS(size, 1), 1, INTS(size / 2, 0)), 2, 0, x->shape[1]);
  means = OP(reshape, OP(permute, means, INTS(0, 2, 3, 1)), shape_of(x));
  return OP(to, OP(mul, x, OP(pow, OP(add, args[4], means, args[2]), -args[3].number)), ARG(INPUT)->dtype);
}

static bool split_local_response(Call *call) { return split_rows(call, 1U << 1); }

OPERATOR(local_response_norm, DDP_AS_FUNCTIONAL,
         "Tensor input, Int size, Number alpha = 1e-4, Number beta = 0.75, Number k = 1",
         "Divides by (k + alpha * the mean square of `size` neighbouring channels) ^ beta.",
         .composite = local_response_norm_composite, .split = split_local_response);
