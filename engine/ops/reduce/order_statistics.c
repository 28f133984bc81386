// Medians, modes and quantiles.
#include <inttypes.h>
#include <math.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"
#include "ops/reduce/reductions.h"
#include "ops/reduce/sorting.h"

static int nonempty_dim(const Tensor *input, Value given) {
  int dim = wrap_dim(given.integer, input->ndim);
  REQUIRE(length_along(input, dim) > 0, "dimension %d of shape %s has no elements to choose from", dim + 1,
          ints_text(shape_of(input)));
  return dim;
}

// For an operator whose dimension is followed by keepdim.
static bool split_other_dims(Call *call) {
  int arg = call->op == OP_NAMED(kthvalue) ? 2 : 1;
  return split_reduces_others(call, one_dim_or_all(call->args[arg], ARG(0)->ndim), call->args[arg + 1].integer);
}

static Tensor *kthvalue_composite(Call *call) {
  Tensor *input = ARG(0);
  int dim = nonempty_dim(input, call->args[2]);
  int64_t k = call->args[1].integer;
  REQUIRE(k >= 1 && k <= length_along(input, dim), "k is %" PRId64 ", but must be from 1 to %" PRId64, k,
          length_along(input, dim));
  return values_and_positions(call, dim, ranked_positions(input, dim, false, k - 1, 1), call->args[3].integer);
}

OPERATOR(kthvalue, DDP_AS_METHOD, "Tensor input, Int k, Dim dim = -1, Bool keepdim = false",
         "The k-th smallest value along a dimension, and its position.", .composite = kthvalue_composite,
         .split = split_other_dims);

// Picks a position in each row of a matrix, as a column.
typedef Tensor *RowChoice(Tensor *rows);

// A choice may make several tensors of positions, so it gets a block of rows at a time.
static Tensor *chosen_positions(Tensor *input, int dim, RowChoice *choose) {
  Tensor *turned = OP(transpose, OP(detach, input->ndim ? input : OP(unsqueeze, input, 0)), dim, -1);
  int64_t sizes[MAX_DIMS], length = length_along(input, dim), count = input->numel / length;
  Tensor *rows = OP(reshape, turned, INTS(count, length));
  Tensor *positions = tensor_empty(INTS(count, 1), DTYPE_INT64, input->device);
  for (int64_t first = 0, step = block_length(input->numel) / length + 1; first < count; first += step) {
    size_t mark = pool_mark();
    run_copy(block_of(positions, 0, first, step), choose(block_of(rows, 0, first, step)));
    pool_drain(mark);
  }
  positions = OP(reshape, positions, resized_shape(shape_of(turned), turned->ndim - 1, 1, sizes));
  return as_contiguous(input->ndim ? OP(transpose, positions, dim, -1) : OP(squeeze, positions));
}

// A NaN wins argmax.
static Tensor *median_position(Tensor *rows) {
  Tensor *middle = ranked_positions(rows, 1, false, (rows->shape[1] - 1) / 2, 1);
  if (!dtype_is_real(rows->dtype)) {
    return middle;
  }
  Tensor *largest = OP(argmax, rows, 1, YES);
  return OP(where, OP(isnan, OP(_gather, rows, 1, largest)), largest, middle);
}

static Tensor *count_numbers(Tensor *input, int dim) { return OP(sum, OP(eq, input, input), dim, YES); }

// In each row of a matrix, the positions of the elements of that row's ranks. These count from 0, and are rounded down.
static Tensor *at_ranks_forward(Call *call) {
  enum { FEWEST_SELECTED = 1 << 12, MOST_SELECTIONS = 6 };
  Tensor *rows = ARG(0), *ranks = ARG(1), *positions = tensor_empty(shape_of(ranks), DTYPE_INT64, call->device);
  int64_t length = rows->shape[1], count = ranks->shape[1];
  // The host can read the ranks, and finds a few in a long row sooner than it sorts that.
  bool selects = call->device == DEVICE_CPU && length >= FEWEST_SELECTED && count <= MOST_SELECTIONS;
  int64_t step = selects ? 1 : block_length(rows->numel) / length + 1;
  for (int64_t first = 0; first < rows->shape[0]; first += step) {
    size_t mark = pool_mark();
    Tensor *part = block_of(rows, 0, first, step), *found = block_of(positions, 0, first, step);
    Tensor *wanted = OP(clamp, OP(long, block_of(ranks, 0, first, step)), 0, length - 1);
    for (int64_t i = 0; selects && i < count; i++) {
      int64_t rank = (int64_t)read_number(block_of(wanted, 1, i, 1));
      run_copy(block_of(found, 1, i, 1), ranked_positions(part, 1, false, rank, 1));
    }
    if (!selects) {
      run_copy(found, OP(_gather, OP(argsort, part, 1), 1, OP(add, wanted, 1)));
    }
    pool_drain(mark);
  }
  return positions;
}

OPERATOR(_at_ranks, INTERNAL, "Tensor rows, Tensor ranks", "Where the elements of these ranks lie in each row.",
         .forward = at_ranks_forward);

static Tensor *nanmedian_position(Tensor *rows) {
  return dtype_is_real(rows->dtype) ? OP(_at_ranks, rows, OP(floor_divide, OP(sub, count_numbers(rows, 1), 1), 2))
                                    : median_position(rows);
}

// The longest run of equal values ends where the distance from the start of a run first peaks.
static Tensor *mode_position(Tensor *rows) {
  Value sorted[DDP_MAX_RESULTS], starts[DDP_MAX_RESULTS];
  Tensor *values = OP_RESULTS(sorted, sort, rows, 1);
  int64_t length = rows->shape[1];
  Tensor *changes = OP(ne, OP(narrow, values, 1, 1, length - 1), OP(narrow, values, 1, 0, length - 1));
  OP_RESULTS(starts, cummax, OP(_narrow_backward, changes, 1, 1, length, 1), 1);
  Tensor *distances = OP(sub, OP(arange, 1, length, 1, DTYPE_INT64, rows->device), starts[1]);
  return OP(_gather, sorted[1].tensor, 1, OP(argmax, distances, 1, YES));
}

// Equal values share the gradient.
static Tensor *choice_among_all(Tensor *input, RowChoice *choose) {
  if (input->numel == 0) {
    REQUIRE(dtype_is_real(input->dtype), "input has shape %s, so there are no elements to choose from",
            ints_text(shape_of(input)));
    return OP(mean, input);
  }
  Tensor *row = OP(reshape, OP(detach, input), INTS(1, input->numel));
  Tensor *value = OP(squeeze, OP(_gather, row, 1, choose(row)));
  if (!input->requires_grad || !modes.grad_enabled) {
    return value;
  }
  Tensor *ties = OP(where, OP(isnan, value), OP(isnan, input), OP(eq, input, value));
  return OP(_with_gradient_of, value, OP(div, OP(sum, OP(where, ties, widened(input), 0)), OP(sum, ties)));
}

static Tensor *choice_of(Call *call, RowChoice *choose) {
  if (!is_given(call->args[1])) {
    return choice_among_all(ARG(0), choose);
  }
  int dim = nonempty_dim(ARG(0), call->args[1]);
  return values_and_positions(call, dim, chosen_positions(ARG(0), dim, choose), call->args[2].integer);
}

static Tensor *median_composite(Call *call) { return choice_of(call, median_position); }
static Tensor *nanmedian_composite(Call *call) { return choice_of(call, nanmedian_position); }
static Tensor *mode_composite(Call *call) { return choice_of(call, mode_position); }

OPERATOR(median, DDP_AS_METHOD, "Tensor input, Dim? dim, Bool keepdim = false",
         "The middle value, or the lower of two; along a dimension, the values and their positions.",
         .composite = median_composite, .split = split_other_dims);
OPERATOR(nanmedian, DDP_AS_METHOD, "Tensor input, Dim? dim, Bool keepdim = false", "median, of all but NaNs.",
         .composite = nanmedian_composite, .split = split_other_dims);
OPERATOR(mode, DDP_AS_METHOD, "Tensor input, Dim dim = -1, Bool keepdim = false",
         "The smallest of the commonest values along a dimension, and its last position.", .composite = mode_composite,
         .split = split_other_dims);

// ---- Quantiles ----

enum { INPUT, Q, DIM, KEEPDIM, INTERPOLATION };
enum { LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST };

// From 0, for each row and fraction. They are rounded as the input is, unless that could not count the elements.
static Tensor *quantile_ranks(const Call *call, Tensor *last_rank) {
  Tensor *q = ARG(Q);
  REQUIRE(q->ndim <= 1, "q must be a number or a list, but has shape %s", ints_text(shape_of(q)));
  Tensor *is_fraction = OP(logical_and, OP(ge, q, 0), OP(le, q, 1));
  if (q->is_number) {
    REQUIRE(read_number(is_fraction) != 0, "q must be from 0 to 1, not %g", read_number(q));
  } else {
    require_real(q, "q");
    require_each(is_fraction, "value", "of q is not from 0 to 1");
  }
  DType dtype = dtype_for_arithmetic(ARG(INPUT)->dtype);
  dtype = ARG(INPUT)->numel > 1 << 24 ? DTYPE_FLOAT64 : dtype;
  return OP(mul, OP(flatten, OP(_convert, q, dtype, last_rank->device)), OP(to, last_rank, dtype));
}

static Tensor *at_ranks(Tensor *rows, Tensor *ranks) { return OP(_gather, rows, 1, OP(_at_ranks, rows, ranks)); }

static Tensor *quantiles_of_rows(const Call *call, Tensor *rows) {
  int64_t last = rows->shape[1] - 1, how = call->args[INTERPOLATION].integer, count = ARG(Q)->numel;
  Tensor *last_number = OP(sub, count_numbers(rows, 1), 1), *ranks = quantile_ranks(call, last_number);
  if (call->op == OP_NAMED(quantile)) {
    ranks = OP(where, OP(lt, last_number, last), last, ranks); // NaNs sort last.
  }
  if (how != LINEAR && how != MIDPOINT) {
    return at_ranks(rows, how == LOWER ? ranks : how == HIGHER ? OP(ceil, ranks) : OP(round, ranks));
  }
  Tensor *both = widened(at_ranks(rows, OP(cat, TENSORS(ranks, OP(ceil, ranks)), 1)));
  return OP(lerp, OP(narrow, both, 1, 0, count), OP(narrow, both, 1, count, count),
            how == MIDPOINT ? VALUE(0.5) : VALUE(OP(frac, ranks)));
}

static Tensor *quantile_composite(Call *call) {
  Tensor *input = ARG(INPUT), *rows = input;
  require_real(input, "input");
  DimSet reduced = one_dim_or_all(call->args[DIM], input->ndim);
  int64_t sizes[MAX_DIMS + 1] = {ARG(Q)->numel}, length = reduced_count(shape_of(input), reduced);
  REQUIRE(input->numel || call->split.partition, "input has shape %s, so there are no elements to choose from",
          ints_text(shape_of(input)));
  if (is_given(call->args[DIM])) {
    for (int d = wrap_dim(call->args[DIM].integer, input->ndim); d < input->ndim - 1; d++) {
      rows = OP(transpose, rows, d, d + 1);
    }
  }
  Tensor *found = quantiles_of_rows(call, OP(reshape, rows, INTS(input->numel / length, length)));
  int ndim = reduced_shape(shape_of(input), reduced, call->args[KEEPDIM].integer, sizes + 1).count;
  Ints shape = ARG(Q)->ndim ? (Ints){sizes, ndim + 1} : (Ints){sizes + 1, ndim};
  return OP(to, OP(reshape, OP(contiguous, OP(t, found)), shape), input->dtype);
}

static bool split_quantile(Call *call) {
  DimSet reduced = one_dim_or_all(call->args[DIM], ARG(INPUT)->ndim);
  if (is_split(ARG(Q)) || !whole_description(ARG(INPUT)).numel ||
      !split_reduces_others(call, reduced, call->args[KEEPDIM].integer)) {
    return false;
  }
  call->results[0].tensor->split.dim += ARG(Q)->ndim;
  return true;
}

#define QUANTILE \
  "Tensor input, Operand q, Dim? dim, Bool keepdim = false, {linear|lower|higher|midpoint|nearest} interpolation = " \
  "linear"

OPERATOR(quantile, DDP_AS_METHOD, QUANTILE,
         "The value that a fraction q of the elements lie below. A list of fractions adds a first dimension.",
         .flags = OP_HOST_SCALARS, .composite = quantile_composite, .split = split_quantile);
OPERATOR(nanquantile, DDP_AS_METHOD, QUANTILE, "quantile, of all but NaNs.", .flags = OP_HOST_SCALARS,
         .composite = quantile_composite, .split = split_quantile);
