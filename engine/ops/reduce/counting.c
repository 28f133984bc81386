// Counts and histograms. Over a split tensor each rank counts its share, and only the counts travel.
#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

SHORTHAND_OPERATOR(count_nonzero, "Tensor input, Dims? dim",
                   "How many elements are not 0, over some or all dimensions.",
                   OP(sum, ARG(0)->dtype == DTYPE_BOOL ? ARG(0) : OP(ne, ARG(0), 0), call->args[1]),
                   .split = split_decomposes);

// Adds 1 to the count of each listed bin. The kernel skips those that are out of range.
static void count_into(Tensor *counts, Tensor *bins) {
  Tensor *ones = broadcast_window(OP(_convert, tensor_integer(1), DTYPE_INT64, bins->device), shape_of(bins));
  if (bins->numel) {
    backend_for(bins->device)->scatter(&counts->array, &ones->array, &bins->array, 0, SCATTER_ADD);
  }
}

static bool split_counts(Call *call) {
  before_split_collective();
  run_on_shares(call, ARG(0)->split);
  return give_result(call, all_reduce_shares(call->results[0].tensor, REDUCE_OP_SUM, call->split.partition));
}

static Tensor *count_bins_forward(Call *call) {
  Tensor *counts = new_zeros(INTS(call->args[1].integer), DTYPE_INT64, call->device);
  for (int64_t first = 0, length = block_length(ARG(0)->numel); first < ARG(0)->numel; first += length) {
    size_t mark = pool_mark();
    count_into(counts, as_dtype(block_of(ARG(0), 0, first, length), DTYPE_INT64));
    pool_drain(mark);
  }
  return counts;
}

OPERATOR(_count_bins, INTERNAL, "Tensor input, Int bins", "bincount, unchecked.", .forward = count_bins_forward,
         .split = split_counts);

static Tensor *bincount_composite(Call *call) {
  Tensor *input = ARG(0), *weights = ARG(1), seen = seen_by_script(input);
  int64_t bins = call->args[2].integer;
  require_ndim(&seen, 1, "input");
  REQUIRE(!dtype_is_real(input->dtype) && input->dtype != DTYPE_BOOL,
          "input must hold whole numbers, not %s; convert it with :long()", tensor_text(&seen));
  REQUIRE(bins >= 0, "minlength must not be negative, but is %" PRId64, bins);
  if (seen.numel) {
    double least = read_number(OP(amin, input)), most = read_number(OP(amax, input));
    REQUIRE(least >= 1, "input holds %.0f, but bins count from 1; add 1 to 0-based labels", least);
    REQUIRE(most < 0x1p53, "input holds %g, which is too many bins", most);
    bins = most > (double)bins ? (int64_t)most : bins;
  }
  if (!weights) {
    return OP(_count_bins, input, bins);
  }
  Tensor seen_weights = seen_by_script(weights);
  require_shape(&seen_weights, shape_of(&seen), "weights");
  DType dtype = weights->dtype == DTYPE_FLOAT32 ? DTYPE_FLOAT32 : DTYPE_FLOAT64;
  return OP(index_add, new_zeros(INTS(bins), dtype, call->device), 0, OP(long, input), weights);
}

OPERATOR(bincount, DDP_AS_METHOD, "Tensor input, Tensor? weights, Int minlength = 0",
         "result[i] is how often i occurs in a list, or the sum of the weights there. Values count from 1.",
         .composite = bincount_composite, .split = split_decomposes);

static Tensor *histogram_forward(Call *call) {
  Tensor *input = OP(flatten, ARG(0)), *counts = new_zeros(INTS(call->args[1].integer), DTYPE_INT64, call->device);
  Tensor *low = tensor_number(call->args[2].number), *high = tensor_number(call->args[3].number);
  double width = call->args[3].number - call->args[2].number;
  // Rounding decides the bin of a value on an edge, so it is the input's wherever that is precise enough.
  bool is_single = dtype_is_real(input->dtype) && input->dtype != DTYPE_FLOAT64 && counts->numel < 1 << 23 &&
                   isfinite((float)(width * (double)counts->numel)) && (float)width > 0;
  DType dtype = is_single ? DTYPE_FLOAT32 : DTYPE_FLOAT64;
  for (int64_t first = 0, length = block_length(input->numel); first < input->numel; first += length) {
    size_t mark = pool_mark();
    Tensor *part = block_of(input, 0, first, length), *places = tensor_empty_like(part, dtype);
    Tensor *is_inside = tensor_empty_like(part, DTYPE_BOOL), *bins = tensor_empty_like(part, DTYPE_INT64);
    run_map(FORMULA_clamp, dtype, places, TENSORS(part, low, high));
    run_map(FORMULA_eq, dtype, is_inside, TENSORS(part, places));
    run_map(FORMULA_sub, dtype, places, TENSORS(places, low));
    run_map(FORMULA_mul, dtype, places, TENSORS(places, tensor_integer(counts->numel)));
    run_map(FORMULA_div, dtype, places, TENSORS(places, tensor_number(width)));
    run_map(FORMULA_minimum, dtype, bins, TENSORS(places, tensor_integer(counts->numel - 1)));
    run_map(FORMULA_add_scaled, DTYPE_INT64, bins, TENSORS(is_inside, is_inside, bins)); // From 1, or else 0.
    count_into(counts, bins);
    pool_drain(mark);
  }
  return counts;
}

OPERATOR(_histogram, INTERNAL, "Tensor input, Int bins, Number min, Number max", "histc in int64, unchecked.",
         .forward = histogram_forward, .split = split_counts);

static Tensor *histc_composite(Call *call) {
  Tensor *input = OP(detach, ARG(0));
  double low = call->args[2].number, high = call->args[3].number;
  REQUIRE(input->dtype != DTYPE_BOOL, "input must hold numbers, not bools");
  REQUIRE(call->args[1].integer > 0, "bins must be at least 1, not %" PRId64, call->args[1].integer);
  if (low == high && seen_by_script(input).numel) {
    low = read_number(OP(amin, input));
    high = read_number(OP(amax, input));
  }
  double margin = low == high;
  REQUIRE(isfinite(high - low) && low <= high, "cannot divide the range from %g to %g into bins", low, high);
  return OP(to, OP(_histogram, input, call->args[1], low - margin, high + margin), input->dtype);
}

OPERATOR(histc, DDP_AS_METHOD, "Tensor input, Int bins = 100, Number min = 0, Number max = 0",
         "How many elements lie in each of equal bins from min to max; if those are equal, over the input's range.",
         .composite = histc_composite, .split = split_decomposes);
