// Scatters that reduce the sources of each position: to their sum, product, mean or extreme.
//
// Where the sources are split along the scattered dimension, as the edges of a graph may be, each rank reduces its own
// and the ranks then combine their results.
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/indexing.h"
#include "ops/index/positions.h"
#include "ops/index/split_indexing.h"
#include "ops/reduce/split_reductions.h"

enum { INPUT, DIM, INDEX, SOURCE, REDUCE, INCLUDE_SELF };
enum { SUM, PROD, MEAN, AMAX, AMIN };

// Where the sources go in a tensor of `shape`.
typedef struct Routes {
  Ints shape;
  int dim;
  Tensor *positions;
} Routes;

static Tensor *at_sources(Routes routes, Tensor *outputs) { return OP(_gather, outputs, routes.dim, routes.positions); }

static Tensor *added_to(Routes routes, Tensor *outputs, Tensor *sources) {
  return OP(_scatter, outputs, routes.dim, routes.positions, sources, YES);
}

static Tensor *constant(Ints shape, Tensor *number, const Tensor *like) {
  return broadcast_window(OP(_convert, number, like->dtype, like->device), shape);
}

// ---- The primitive, in which the input takes part ----

static Tensor *combine_forward(Call *call) {
  Tensor *result = OP(_contiguous, ARG(INPUT));
  run_scatter(result, (int)call->args[DIM].integer, ARG(INDEX), ARG(SOURCE), (ScatterMode)call->args[REDUCE].integer);
  for (int arg = 0; arg <= SOURCE; arg++) {
    save(call, arg, arg == DIM ? result : ARG(arg));
  }
  return result;
}

static Tensor *ties_with(Tensor *values, Tensor *extremes) {
  return OP(to, OP(logical_or, OP(eq, values, extremes), OP(isnan, values)), values->dtype);
}

// Equal extremes share the gradient.
static void extreme_backward(const Backward *back, Routes routes) {
  Tensor *result = saved(back, DIM), *own = ties_with(saved(back, INPUT), result);
  Tensor *others = ties_with(saved(back, SOURCE), at_sources(routes, result));
  Tensor *part = OP(div, back->grad, added_to(routes, own, others));
  GIVE(back, INPUT, OP(where, OP(ne, own, 0), part, 0));
  GIVE(back, SOURCE, OP(where, OP(ne, others, 0), at_sources(routes, part), 0));
}

// A product's factors, parted into the zeros and the rest.
typedef struct Factors {
  Tensor *nonzero; // Their product.
  Tensor *zero_count;
  Tensor *zero_sum; // 0, but it has their gradient, which a second derivative needs. NULL without a graph.
} Factors;

static Factors factors_of(Tensor *values) {
  Tensor *is_zero = OP(eq, values, 0);
  return (Factors){OP(where, is_zero, 1, values), OP(to, is_zero, values->dtype),
                   modes.grad_enabled ? OP(where, is_zero, values, 0) : NULL};
}

static Tensor *product_without(Factors all, Factors own) {
  Tensor *zeros = OP(sub, all.zero_count, own.zero_count), *of_zeros = OP(eq, zeros, 0);
  if (own.zero_sum) {
    of_zeros = OP(where, OP(eq, zeros, 1), OP(sub, all.zero_sum, own.zero_sum), of_zeros);
  }
  return OP(mul, OP(div, all.nonzero, own.nonzero), of_zeros);
}

static void product_backward(const Backward *back, Routes routes) {
  Factors own = factors_of(saved(back, INPUT)), others = factors_of(saved(back, SOURCE));
  Tensor *nonzero = OP(_scatter_combine, own.nonzero, routes.dim, routes.positions, others.nonzero, SCATTER_MULTIPLY);
  Factors all = {OP(mul, nonzero, back->grad), added_to(routes, own.zero_count, others.zero_count),
                 own.zero_sum ? added_to(routes, own.zero_sum, others.zero_sum) : NULL};
  GIVE(back, INPUT, product_without(all, own));
  GIVE(back, SOURCE,
       product_without((Factors){at_sources(routes, all.nonzero), at_sources(routes, all.zero_count),
                                 all.zero_sum ? at_sources(routes, all.zero_sum) : NULL},
                       others));
}

static void combine_backward(const Backward *back) {
  Routes routes = {input_shape(back, INPUT), (int)back->args[DIM].integer, saved(back, INDEX)};
  (back->args[REDUCE].integer == SCATTER_MULTIPLY ? product_backward : extreme_backward)(back, routes);
}

OPERATOR(_scatter_combine, INTERNAL, "Tensor input, Dim dim, Tensor positions, Tensor source, Int mode",
         "_scatter, for products and extremes.", .forward = combine_forward, .backward = combine_backward);

// ---- The public forms ----

// How many sources each output has, with size 1 along the dimensions in which the positions repeat.
static Tensor *source_counts(Routes routes) {
  int64_t sizes[MAX_DIMS], output_sizes[MAX_DIMS];
  const Tensor *positions = routes.positions;
  for (int d = 0; d < positions->ndim; d++) {
    sizes[d] = d != routes.dim && positions->stride[d] == 0 && positions->shape[d] > 1 ? 1 : positions->shape[d];
  }
  Ints shape = {sizes, positions->ndim};
  Tensor *counts = new_zeros(resized_shape(shape, routes.dim, routes.shape.at[routes.dim], output_sizes), DTYPE_INT64,
                             positions->device);
  run_scatter(counts, routes.dim, tensor_window(positions, shape, strides_of(positions), 0),
              constant(shape, tensor_integer(1), counts), SCATTER_ADD);
  return counts;
}

static ScatterMode mode_of(int64_t reduce) {
  return reduce == PROD ? SCATTER_MULTIPLY : reduce == AMAX ? SCATTER_MAX : reduce == AMIN ? SCATTER_MIN : SCATTER_ADD;
}

static Tensor *neutral_value(ScatterMode mode, DType dtype) {
  return mode == SCATTER_ADD || mode == SCATTER_MULTIPLY ? tensor_integer(mode == SCATTER_MULTIPLY)
                                                         : losing_value(dtype, mode == SCATTER_MAX);
}

static Tensor *combined(Routes routes, Tensor *start, Tensor *source, ScatterMode mode) {
  return mode == SCATTER_ADD ? added_to(routes, start, source)
                             : OP(_scatter_combine, start, routes.dim, routes.positions, source, mode);
}

static Tensor *combined_over_ranks(Routes routes, Tensor *start, Tensor *source, ScatterMode mode,
                                   const Partition *partition) {
  Tensor *neutral = constant(routes.shape, neutral_value(mode, start->dtype), start);
  if (mode == SCATTER_ADD) {
    return OP(add, start, all_reduce_shares(added_to(routes, neutral, source), REDUCE_OP_SUM, partition));
  }
  if (mode == SCATTER_MULTIPLY) {
    return OP(mul, start, product_over_ranks(combined(routes, neutral, source, mode), partition));
  }
  Tensor *extremes = all_reduce_shares(combined(routes, OP(detach, start), OP(detach, source), mode),
                                       mode == SCATTER_MAX ? REDUCE_OP_MAX : REDUCE_OP_MIN, partition);
  if (!modes.grad_enabled || !(start->requires_grad || source->requires_grad)) {
    return extremes;
  }
  // Its gradient is that of the mean of the winners.
  Tensor *own = ties_with(start, extremes), *others = ties_with(source, at_sources(routes, extremes));
  Tensor *total = combined_over_ranks(routes, OP(where, OP(ne, own, 0), start, 0),
                                      OP(where, OP(ne, others, 0), source, 0), SCATTER_ADD, partition);
  Tensor *ties = combined_over_ranks(routes, own, others, SCATTER_ADD, partition);
  return OP(_with_gradient_of, extremes, OP(div, total, ties));
}

static Tensor *reduced(const Call *call, Tensor *input, int dim, Tensor *positions, Tensor *source) {
  Routes routes = {shape_of(input), dim, positions};
  int64_t reduce = call->args[REDUCE].integer;
  bool includes_self = call->args[INCLUDE_SELF].integer;
  ScatterMode mode = mode_of(reduce);
  REQUIRE(reduce != MEAN || input->dtype != DTYPE_BOOL, "cannot take the mean of bools; convert them with :float()");
  const Partition *across = call->split.dim == dim ? call->split.partition : NULL;
  Tensor *counts = includes_self && reduce != MEAN ? NULL : source_counts(routes);
  if (counts && across) {
    counts = all_reduce_shares(OP(contiguous, broadcast_window(counts, routes.shape)), REDUCE_OP_SUM, across);
  }
  Tensor *start =
      includes_self ? input
                    : OP(where, OP(gt, counts, 0), constant(NO_INTS, neutral_value(mode, input->dtype), input), input);
  if (dtype_is_real(input->dtype) || reduce == MEAN) {
    start = OP(to, start, dtype_for_arithmetic(input->dtype));
    source = OP(to, source, start->dtype);
  }
  Tensor *result =
      across ? combined_over_ranks(routes, start, source, mode, across) : combined(routes, start, source, mode);
  if (reduce == MEAN) {
    counts = includes_self ? OP(add, counts, 1) : OP(maximum, counts, 1);
    result =
        dtype_is_real(input->dtype) ? OP(div, result, OP(to, counts, result->dtype)) : OP(floor_divide, result, counts);
  }
  return OP(to, result, input->dtype);
}

static Tensor *scatter_reduce_composite(Call *call) { return scatter_with(call, reduced); }

OPERATOR(
    scatter_reduce, DDP_AS_METHOD,
    "Tensor input, Dim dim, Tensor index, Tensor src, {sum|prod|mean|amax|amin} reduce, Bool include_self = true",
    "A copy in which result[i][index[i][j]] reduces all its src[i][j], for dim 2, and its own value unless left out.",
    .flags = OP_AUTOCAST_WIDEST | OP_HAS_IN_PLACE_FORM, .composite = scatter_reduce_composite, .split = split_scatter);

static Tensor *index_reduce_composite(Call *call) {
  Tensor input = seen_by_script(ARG(INPUT)), index = seen_by_script(ARG(INDEX)), source = seen_by_script(ARG(SOURCE));
  int dim = wrap_dim(call->args[DIM].integer, input.ndim);
  int64_t sizes[MAX_DIMS], ones[MAX_DIMS] = {1, 1, 1, 1, 1, 1, 1, 1};
  REQUIRE(index.ndim <= 1, "index must be a list, but has shape %s", ints_text(shape_of(&index)));
  Ints shape = input.ndim ? resized_shape(shape_of(&input), dim, index.numel, sizes) : NO_INTS;
  require_shape(&source, shape, "source");
  ones[0] = index.numel;
  Tensor *positions = OP(expand, OP(reshape, ARG(INDEX), ((Ints){ones, input.ndim - dim})), shape);
  return OP(scatter_reduce, ARG(INPUT), dim, positions, ARG(SOURCE), call->args[REDUCE].integer + PROD,
            call->args[INCLUDE_SELF]);
}

OPERATOR(index_reduce, DDP_AS_METHOD,
         "Tensor input, Dim dim, Tensor index, Tensor source, {prod|mean|amax|amin} reduce, Bool include_self = true",
         "scatter_reduce, of whole slices at the listed positions of a dimension.",
         .flags = OP_AUTOCAST_WIDEST | OP_HAS_IN_PLACE_FORM, .composite = index_reduce_composite,
         .split = split_decomposes);
