// Sums, means and maxima of bags of embeddings.
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/index/embedding.h"

enum { INPUT, WEIGHT, OFFSETS, MAX_NORM, NORM_TYPE, BY_FREQUENCY, MODE, SPARSE, FACTORS, HAS_LAST_OFFSET, PADDING_IDX };
enum { SUM, MEAN, MAX };

static Tensor *checked_starts(Tensor *offsets, int64_t count) {
  require_ndim(offsets, 1, "offsets");
  REQUIRE(offsets->numel > 0 || count == 0, "offsets is empty, but input is not");
  Tensor *starts = checked_indices(offsets, (IndexRange){.limit = count + 1}, "offsets", "positions");
  if (starts->numel) {
    OP(_require_all, OP(eq, OP(narrow, starts, 0, 0, 1), 1), "offset", "must be 1, since positions count from 1");
    OP(_require_all, OP(ge, starts, OP(pad, starts, INTS(1, -1))), "offset", "is less than the one before it");
  }
  return starts;
}

// `bags` is NULL where each row of the input is a bag.
static Tensor *sums_of(Tensor *rows, Tensor *bags, int64_t count) {
  if (!bags) {
    return OP(sum, rows, 1);
  }
  return OP(index_add, new_zeros(INTS(count, seen_shape(rows).at[1]), rows->dtype, rows->device), 0, bags, rows);
}

static Tensor *maxima_of(Tensor *rows, Tensor *bags, int64_t count) {
  if (!bags) {
    return seen_shape(rows).at[1] ? OP(amax, rows, 1) : OP(sum, rows, 1);
  }
  Tensor *lowest = OP(full, INTS(count, seen_shape(rows).at[1]), -INFINITY, rows->dtype, rows->device);
  return OP(scatter_reduce, lowest, 0, OP(expand, OP(unsqueeze, bags, 1), seen_shape(rows)), rows, "amax");
}

static void check_arguments(const Call *call) {
  const Value *args = call->args;
  Tensor ids = seen_by_script(ARG(INPUT));
  require_real(ARG(WEIGHT), "weight");
  REQUIRE(ids.ndim == (ARG(OFFSETS) ? 1 : 2),
          "input must be a list of ids with offsets, or (bags, ids) without; it has shape %s",
          ints_text(shape_of(&ids)));
  REQUIRE(!ARG(OFFSETS) || ARG(OFFSETS)->numel >= args[HAS_LAST_OFFSET].integer, "include_last_offset needs an offset");
  if (ARG(FACTORS)) {
    Tensor factors = seen_by_script(ARG(FACTORS));
    REQUIRE(args[MODE].integer == SUM, "per_sample_weights needs mode = \"sum\"");
    require_dtype(&factors, ARG(WEIGHT)->dtype, "per_sample_weights");
    require_shape(&factors, shape_of(&ids), "per_sample_weights");
  }
}

// Whether one kernel can add up the bags, without a copy of their rows.
static bool is_one_kernel(const Call *call) {
  const Value *args = call->args;
  const Tensor *ids = ARG(INPUT), *weight = ARG(WEIGHT);
  int64_t padding = args[PADDING_IDX].integer;
  return backend_for(call->device)->sum_bags && args[MODE].integer != MAX && !ARG(FACTORS) && !args[SPARSE].integer &&
         !is_given(args[MAX_NORM]) && !is_split(ids) && !is_split(weight) && ids->numel && weight->numel &&
         weight->ndim == 2 && dtype_size(weight->dtype) > 2 && tensor_is_contiguous(weight) &&
         padding >= -weight->shape[0] && padding < weight->shape[0];
}

// `starts` is NULL where each row of the input is a bag.
static Tensor *sums_by_kernel(const Call *call, Tensor *starts, int64_t padding) {
  Tensor *weight = ARG(WEIGHT);
  Tensor *ids = as_contiguous(checked_indices(ARG(INPUT), (IndexRange){.limit = weight->shape[0]}, "input", "ids"));
  starts = starts ? as_contiguous(starts) : OP(arange, 1, ids->numel, ids->shape[1], DTYPE_INT64, ids->device);
  return OP(_bag_sums, weight, ids, padding, call->args[BY_FREQUENCY], NO, starts);
}

static Tensor *looked_up_and_reduced(const Call *call, Tensor *bags, int64_t count, int64_t padding) {
  const Value *args = call->args;
  bool takes_maxima = args[MODE].integer == MAX;
  Tensor *rows = OP(embedding, args[INPUT], args[WEIGHT], args[PADDING_IDX], args[MAX_NORM], args[NORM_TYPE],
                    args[BY_FREQUENCY], args[SPARSE]);
  rows = OP(to, rows, dtype_for_arithmetic(rows->dtype));
  if (ARG(FACTORS)) {
    rows = OP(mul, rows, OP(unsqueeze, args[FACTORS], -1));
  }
  if (padding) {
    rows = OP(where, OP(unsqueeze, OP(ne, args[INPUT], padding), -1), rows, takes_maxima ? -INFINITY : 0);
  }
  return (takes_maxima ? maxima_of : sums_of)(rows, bags, count);
}

static Tensor *embedding_bag_composite(Call *call) {
  const Value *args = call->args;
  check_arguments(call);
  Tensor *ids = ARG(INPUT), *offsets = ARG(OFFSETS);
  Tensor *starts = offsets ? checked_starts(offsets, seen_shape(ids).at[0]) : NULL;
  int64_t count = offsets ? offsets->numel : 0, mode = args[MODE].integer, padding = args[PADDING_IDX].integer;
  // No id is 0.
  padding = !is_given(args[PADDING_IDX]) ? 0 : padding < 0 ? padding + seen_shape(ARG(WEIGHT)).at[0] + 1 : padding + 1;
  bool has_kernel = is_one_kernel(call);
  Tensor *bags = starts && (!has_kernel || mode != SUM) ? bags_from_starts(starts, seen_shape(ids).at[0]) : NULL;
  Tensor *result =
      has_kernel ? sums_by_kernel(call, starts, padding) : looked_up_and_reduced(call, bags, count, padding);
  if (mode != SUM) {
    Tensor *sizes = sums_of(OP(long, OP(unsqueeze, OP(ne, ids, padding), -1)), bags, count);
    result = mode == MEAN ? OP(div, result, OP(clamp, sizes, 1)) : OP(where, OP(gt, sizes, 0), result, 0);
  }
  result = offsets && args[HAS_LAST_OFFSET].integer ? OP(narrow, result, 0, 0, count - 1) : result;
  return OP(to, result, ARG(WEIGHT)->dtype);
}

// Offsets are positions in the whole list of ids, so every rank needs all of them.
static bool split_embedding_bag(Call *call) {
  align_argument(call, OFFSETS, (Split){NULL, NO_DIM});
  return split_decomposes(call);
}

OPERATOR(
    embedding_bag, DDP_AS_FUNCTIONAL,
    "Tensor input, Tensor weight, Tensor? offsets, Number? max_norm, Number norm_type = 2, "
    "Bool scale_grad_by_freq = false, {sum|mean|max} mode = mean, Bool sparse = false, Tensor? per_sample_weights, "
    "Bool include_last_offset = false, Dim? padding_idx",
    "Reduces the embeddings of each bag of ids: a row of input, or the ids from one offset, from 1, to the next.",
    .composite = embedding_bag_composite, .split = split_embedding_bag);
