// Sorting, and drawing positions by weight.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

static Tensor *sorted_positions_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Tensor *values = tensor_empty(shape_of(input), input->dtype, input->device);
  Tensor *positions = tensor_empty(shape_of(input), DTYPE_INT64, input->device);
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  if (input->ndim == 0) {
    run_fill(positions, 1);
  } else if (input->numel) {
    backend_for(input->device)->sort(&values->array, &positions->array, &input->array, dim, call->args[2].integer);
  }
  return positions;
}

#define SORT_SIGNATURE "Tensor input, Dim dim = -1, Bool descending = false, Bool stable = false"

OPERATOR(argsort, DDP_AS_METHOD, SORT_SIGNATURE, "The positions, from 1, that sort a dimension. It is always stable.",
         .forward = sorted_positions_forward, .split = split_along_dims);

static Tensor *values_and_positions(Call *call, int dim, Tensor *positions) {
  Tensor *input = call->args[0].tensor;
  add_result(call, value_from_tensor(positions));
  return input->ndim ? OP(_gather, input, dim, positions) : OP(clone, input);
}

static Tensor *sort_composite(Call *call) {
  int dim = wrap_dim(call->args[1].integer, call->args[0].tensor->ndim);
  return values_and_positions(call, dim, OP(argsort, call->args[0], dim, call->args[2]));
}

OPERATOR(sort, DDP_AS_METHOD, SORT_SIGNATURE,
         "The values in order, and their positions. Equal values keep their order, and NaN is the largest.",
         .composite = sort_composite, .split = split_along_dims);

static Tensor *top_positions(Tensor *input, int64_t count, int dim, bool largest) {
  // A NaN wins argmin too, though it sorts as the largest.
  if (count == 1 && largest && input->ndim && input->numel) {
    return OP(argmax, input, dim, YES);
  }
  const Backend *backend = backend_for(input->device);
  if (backend->sort_first && count > 0 && input->ndim && input->numel) {
    int64_t sizes[MAX_DIMS];
    Tensor *first = tensor_empty(resized_shape(shape_of(input), dim, count, sizes), DTYPE_INT64, input->device);
    backend->sort_first(&tensor_empty_like(first, input->dtype)->array, &first->array, &input->array, dim, largest);
    return first;
  }
  Tensor *positions = OP(argsort, input, dim, largest);
  return input->ndim ? OP(contiguous, OP(narrow, positions, dim, 0, count)) : positions;
}

static Tensor *topk_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  int dim = wrap_dim(call->args[2].integer, input->ndim);
  int64_t count = call->args[1].integer, size = input->ndim ? input->shape[dim] : 1;
  REQUIRE(count >= 0 && count <= size, "k is %" PRId64 ", but dimension %d of shape %s has %" PRId64 " values", count,
          dim + 1, ints_text(shape_of(input)), size);
  return values_and_positions(call, dim, top_positions(input, count, dim, call->args[3].integer));
}

OPERATOR(topk, DDP_AS_METHOD, "Tensor input, Int k, Dim dim = -1, Bool largest = true, Bool sorted = true",
         "The k largest or smallest values along a dimension, in order, and their positions.",
         .composite = topk_composite, .split = split_along_dims);

// The back end reports it as it does a bad index, so the host need not wait.
static void require_of_rows(Tensor *holds, const char *complaint) {
  IndexCheck check = {.range = {.limit = 1}, .subject = modes.subject, .argument = "row", .complaint = complaint};
  backend_for(holds->device)->check_indices(&as_dtype(holds, DTYPE_INT64)->array, &check);
}

// A binary search of all draws at once, for the first running sum above each.
static Tensor *draw_with_replacement(Tensor *weights, int64_t count) {
  int64_t classes = weights->shape[1], step = 1;
  Tensor *sums = OP(cumsum, weights, 1);
  Tensor *shape = tensor_window(weights, INTS(weights->shape[0], count), INTS(0, 0), 0);
  Tensor *uniform = OP(rand_like, mark_split(shape, weights->split));
  Tensor *draws = OP(mul, uniform, OP(narrow, sums, 1, classes - 1, 1));
  Tensor *below = new_zeros(shape_of(draws), DTYPE_INT64, weights->device);
  while (step * 2 < classes) {
    step *= 2;
  }
  for (; step > 0 && classes > 1; step /= 2) {
    size_t mark = pool_mark();
    Tensor *further = OP(minimum, OP(add, below, step), classes - 1);
    run_map(FORMULA_where, DTYPE_INT64, below, TENSORS(OP(le, OP(_gather, sums, 1, further), draws), further, below));
    pool_drain(mark);
  }
  return OP(add, below, 1);
}

// Each class waits an exponential time at the rate of its weight, and the first to arrive are drawn.
static Tensor *draw_without_replacement(Tensor *weights, int64_t count) {
  Tensor *keys = OP(rand_like, weights);
  run_map(FORMULA_log, DTYPE_FLOAT64, keys, TENSORS(keys));
  run_map(FORMULA_neg, DTYPE_FLOAT64, keys, TENSORS(keys));
  run_map(FORMULA_log, DTYPE_FLOAT64, keys, TENSORS(keys));
  run_map(FORMULA_sub, DTYPE_FLOAT64, keys, TENSORS(OP(log, weights), keys));
  return top_positions(keys, count, 1, true);
}

static Tensor *multinomial_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  int64_t count = call->args[1].integer;
  bool replaces = call->args[2].integer;
  require_real(input, "input");
  REQUIRE((input->ndim == 1 || input->ndim == 2) && input->shape[input->ndim - 1] > 0,
          "input must have shape (C) or (N, C), with at least one class, not %s", ints_text(shape_of(input)));
  Tensor *weights = OP(double, input->ndim == 1 ? OP(unsqueeze, input, 0) : input);
  REQUIRE(count > 0, "num_samples must be at least 1, not %" PRId64, count);
  REQUIRE(replaces || count <= weights->shape[1],
          "cannot draw %" PRId64 " of %" PRId64 " classes; pass replacement = true", count, weights->shape[1]);
  weights = mark_split(tensor_alias(weights), call->split);
  if (!weights->numel) {
    OP(rand_like, weights); // The other ranks draw too.
    return tensor_empty(INTS(0, count), DTYPE_INT64, input->device);
  }
  require_of_rows(OP(logical_and, OP(ge, OP(amin, weights, 1), 0), OP(isfinite, OP(sum, weights, 1))),
                  "of input has a weight that is negative, infinite or NaN; for logits, use softmax first");
  require_of_rows(OP(ge, OP(sum, OP(gt, weights, 0), 1), replaces ? 1 : count),
                  "of input has too few weights above 0 to draw from");
  Tensor *drawn = replaces ? draw_with_replacement(weights, count) : draw_without_replacement(weights, count);
  return input->ndim == 1 ? tensor_alias(OP(squeeze, drawn, 0)) : drawn;
}

static bool split_multinomial(Call *call) { return split_rows(call, last_dims(ARG(0), 1)); }

OPERATOR(multinomial, DDP_AS_METHOD, "Tensor input, Int num_samples, Bool replacement = false",
         "Draws positions, from 1, in proportion to the weights in each row.", .forward = multinomial_forward,
         .split = split_multinomial);
