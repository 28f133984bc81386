// Drawing positions by weight.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/random/random.h"
#include "ops/reduce/sorting.h"

static Tensor *uniform_like(Tensor *model, Value generator) { return OP(rand_like, model, NIL, NIL, NO, generator); }

// Each draw takes the first class whose running sum lies above it.
static Tensor *draw_with_replacement(Tensor *weights, int64_t count, Value generator) {
  int64_t classes = weights->shape[1];
  Tensor *sums = OP(cumsum, weights, 1);
  Tensor *shape = tensor_window(weights, INTS(weights->shape[0], count), INTS(0, 0), 0);
  Tensor *uniform = uniform_like(mark_split(shape, weights->split), generator);
  Tensor *draws = OP(mul, uniform, OP(narrow, sums, 1, classes - 1, 1));
  return OP(searchsorted, OP(narrow, sums, 1, 0, classes - 1), draws, NO, YES);
}

// Each class waits an exponential time at the rate of its weight, and the first to arrive are drawn.
static Tensor *draw_without_replacement(Tensor *weights, int64_t count, Value generator) {
  Tensor *keys = uniform_like(weights, generator);
  run_map(FORMULA_log, DTYPE_FLOAT64, keys, TENSORS(keys));
  run_map(FORMULA_neg, DTYPE_FLOAT64, keys, TENSORS(keys));
  run_map(FORMULA_log, DTYPE_FLOAT64, keys, TENSORS(keys));
  size_t mark = pool_mark();
  run_map(FORMULA_sub, DTYPE_FLOAT64, keys, TENSORS(OP(log, weights), keys));
  pool_drain(mark);
  return top_positions(keys, count, 1, true);
}

static Tensor *multinomial_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  int64_t count = call->args[1].integer;
  bool replaces = call->args[2].integer;
  Value generator = call->args[3];
  require_real(input, "input");
  REQUIRE((input->ndim == 1 || input->ndim == 2) && input->shape[input->ndim - 1] > 0,
          "input must have shape (C) or (N, C), with at least one class, not %s", ints_text(shape_of(input)));
  Tensor *weights = OP(double, input->ndim == 1 ? OP(unsqueeze, input, 0) : input);
  REQUIRE(count > 0, "num_samples must be at least 1, not %" PRId64, count);
  REQUIRE(replaces || count <= weights->shape[1],
          "cannot draw %" PRId64 " of %" PRId64 " classes; pass replacement = true", count, weights->shape[1]);
  weights = mark_split(tensor_alias(weights), call->split);
  if (!weights->numel) {
    uniform_like(weights, generator); // The other ranks draw too.
    return tensor_empty(INTS(0, count), DTYPE_INT64, input->device);
  }
  require_each(OP(logical_and, OP(ge, OP(amin, weights, 1), 0), OP(isfinite, OP(sum, weights, 1))), "row",
               "of input has a weight that is negative, infinite or NaN; for logits, use softmax first");
  require_each(OP(ge, OP(sum, OP(gt, weights, 0), 1), replaces ? 1 : count), "row",
               "of input has too few weights above 0 to draw from");
  Tensor *drawn =
      replaces ? draw_with_replacement(weights, count, generator) : draw_without_replacement(weights, count, generator);
  return input->ndim == 1 ? tensor_alias(OP(squeeze, drawn, 0)) : drawn;
}

static bool split_multinomial(Call *call) { return split_rows(call, last_dims(ARG(0), 1)); }

OPERATOR(multinomial, DDP_AS_METHOD, "Tensor input, Int num_samples, Bool replacement = false, " GENERATOR_OPTION,
         "Draws positions, from 1, in proportion to the weights in each row.", .forward = multinomial_forward,
         .split = split_multinomial);
