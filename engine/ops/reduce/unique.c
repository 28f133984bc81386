// The distinct elements of a tensor, or its distinct slices.
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

// Both operators end with these.
enum { RETURN_INVERSE, RETURN_COUNTS, DIM, OPTION_COUNT };

static const Value *options_of(const Call *call) { return call->args + call->arg_count - OPTION_COUNT; }

// The positions that sort the rows of a matrix as words are sorted: stable sorts, from the last column to the first.
static Tensor *order_of_rows(Tensor *rows) {
  size_t mark = pool_mark();
  int64_t column = rows->shape[1] - 1;
  Tensor *order = OP(argsort, OP(select, rows, 1, column));
  while (column-- > 0) {
    order = retain(OP(_gather, order, 0, OP(argsort, OP(_gather, OP(select, rows, 1, column), 0, order))));
    pool_drain(mark);
    pool_adopt(order);
  }
  return order;
}

// Whether each row differs from the one before it.
static Tensor *run_starts(Tensor *rows) {
  int64_t count = rows->shape[0];
  if (count == 0) {
    return tensor_empty(INTS(0), DTYPE_BOOL, rows->device);
  }
  Tensor *differs = OP(ne, OP(narrow, rows, 0, 1, count - 1), OP(narrow, rows, 0, 0, count - 1));
  return OP(_narrow_backward, rows->shape[1] == 1 ? OP(flatten, differs) : OP(any, differs, 1), 0, 1, count, 1);
}

static Tensor *distinct(Call *call, bool sorts) {
  const Value *options = options_of(call);
  bool is_along = is_given(options[DIM]);
  Tensor *input = is_along && ARG(0)->ndim ? ARG(0) : OP(flatten, ARG(0));
  int dim = is_along ? wrap_dim(options[DIM].integer, input->ndim) : 0;
  int64_t count = input->shape[dim];
  REQUIRE(input->numel || !count, "the slices of shape %s are empty", ints_text(shape_of(input)));
  Tensor *rows = input;
  for (int d = dim; d > 0; d--) {
    rows = OP(transpose, rows, d - 1, d);
  }
  rows = OP(reshape, rows, INTS(count, count ? input->numel / count : 1));
  Tensor *order = sorts ? order_of_rows(rows) : NULL;
  Tensor *starts = run_starts(order ? OP(_gather, rows, 0, expand_positions(order, rows, 0)) : rows);
  Tensor *firsts = OP(_true_positions, starts);
  if (options[RETURN_INVERSE].integer) {
    Tensor *runs = OP(cumsum, starts, 0);
    runs = order ? OP(_scatter, runs, 0, order, runs, NO) : runs;
    add_result(call, VALUE(is_along ? runs : tensor_over(runs->storage, 0, shape_of(ARG(0)), DTYPE_INT64)));
  }
  if (options[RETURN_COUNTS].integer) {
    add_result(call, VALUE(OP(diff, firsts, 1, 0, NIL, OP(full, INTS(1), count + 1, DTYPE_INT64, call->device))));
  }
  return OP(_gather, input, dim, expand_positions(order ? OP(_gather, order, 0, firsts) : firsts, input, dim));
}

// Sorting a mask or a picture of labels would take more than twenty times its memory.
static Tensor *distinct_bytes(Call *call) {
  Tensor *bins = OP(add_, OP(to, OP(flatten, ARG(0)), DTYPE_INT32), 1);
  Tensor *counts = OP(_count_bins, bins, UINT8_MAX + 1), *found = OP(_true_positions, OP(gt, counts, 0));
  if (options_of(call)[RETURN_COUNTS].integer) {
    add_result(call, VALUE(OP(_gather, counts, 0, found)));
  }
  return OP(to, OP(sub, found, 1), ARG(0)->dtype);
}

static Tensor *unique_forward(Call *call) {
  const Value *options = options_of(call);
  bool can_count = dtype_size(ARG(0)->dtype) == 1 && !is_given(options[DIM]) && !options[RETURN_INVERSE].integer;
  return can_count ? distinct_bytes(call) : distinct(call, true);
}

static Tensor *unique_consecutive_forward(Call *call) { return distinct(call, false); }

// Only the distinct values of each share travel. Reals are gathered, since a search could not tell their NaNs apart.
static bool split_unique(Call *call) {
  const Value *options = options_of(call);
  Tensor *share = ARG(0);
  if (is_given(options[DIM]) || dtype_is_real(share->dtype)) {
    return false;
  }
  before_split_collective();
  Tensor *values = OP(unique, joined_by_rank(OP(unique, share), 0, share->split.partition));
  give_result(call, values);
  modes.placement = ON_WHOLE;
  if (options[RETURN_INVERSE].integer || options[RETURN_COUNTS].integer) {
    Tensor *inverse = OP(searchsorted, values, share);
    if (options[RETURN_INVERSE].integer) {
      add_result(call, VALUE(inverse));
    }
    if (options[RETURN_COUNTS].integer) {
      add_result(call, VALUE(OP(_count_bins, OP(flatten, inverse), values->numel)));
    }
  }
  return true;
}

#define UNIQUE_OPTIONS "Bool return_inverse = false, Bool return_counts = false, Dim? dim"

OPERATOR(unique, DDP_AS_METHOD, "Tensor input, Bool sorted = true, " UNIQUE_OPTIONS,
         "The distinct values or slices in order; if asked, then each one's position among them, and their counts.",
         .forward = unique_forward, .split = split_unique);
OPERATOR(unique_consecutive, DDP_AS_METHOD, "Tensor input, " UNIQUE_OPTIONS,
         "As unique, but it does not sort, and so merges only equal neighbours.",
         .forward = unique_consecutive_forward);
