// Sums and extremes over dimensions.
#include "ops/reduce/reductions.h"

#include "dispatch/checks.h"
#include "dispatch/fusion.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/reduce/split_reductions.h"

Tensor *reduce(Reduction kind, Tensor *input, DimSet set, bool keepdim, DType dtype, double scale) {
  int64_t kept_sizes[MAX_DIMS], sizes[MAX_DIMS];
  Tensor *result = tensor_empty(reduced_shape(shape_of(input), set, keepdim, sizes), dtype, input->device);
  REQUIRE(reduction_accumulates(kind) || reduced_count(shape_of(input), set) > 0,
          "input has shape %s, so there are no elements to choose from", ints_text(shape_of(input)));
  if (input->numel) {
    Tensor *kept = tensor_over(result->storage, 0, reduced_shape(shape_of(input), set, true, kept_sizes), dtype);
    if (fusion_can_reduce(kind, input, dtype)) {
      fusion_reduce(kind, kept, input, scale);
    } else {
      storage_fill(input->storage);
      backend_for(input->device)->reduce(kind, &kept->array, &input->array, scale);
    }
  } else {
    run_fill(result, kind == REDUCE_PRODUCT ? 1 : 0 * scale); // The mean of nothing is NaN.
  }
  return result;
}

static DimSet reduced_dims(const Value *args, int ndim) { return dim_set_or_all(args[1], ndim); }

// A reduced tensor with its dimensions back at size 1.
static Tensor *unreduced(const Backward *back, Tensor *reduced) {
  int64_t sizes[MAX_DIMS];
  Ints shape = input_shape(back, 0);
  if (reduced->ndim == shape.count) {
    return reduced;
  }
  return OP(reshape, reduced, reduced_shape(shape, reduced_dims(back->args, shape.count), true, sizes));
}

static Tensor *sum_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  DType dtype = total_dtype(input, call->args[3]);
  input = dtype < input->dtype ? converted_copy(input, dtype) : input;
  Reduction kind = call->op == OP_NAMED(nansum) && dtype_is_real(input->dtype) ? REDUCE_NANSUM : REDUCE_SUM;
  return reduce(kind, input, reduced_dims(call->args, input->ndim), call->args[2].integer, dtype, 1);
}

static void sum_backward(const Backward *back) {
  GIVE(back, 0, OP(expand, unreduced(back, back->grad), input_shape(back, 0)));
}

OPERATOR(sum, DDP_AS_METHOD, REDUCTION ", DType? dtype", "The sum over some or all dimensions. Integers give int64.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_TAKES_DEFERRED, .forward = sum_forward, .backward = sum_backward,
         .split = split_sum);

static Tensor *nansum_forward(Call *call) {
  save(call, 0, ARG(0));
  return sum_forward(call);
}

static void nansum_backward(const Backward *back) {
  GIVE(back, 0, OP(where, OP(isnan, saved(back, 0)), 0, unreduced(back, back->grad)));
}

OPERATOR(nansum, DDP_AS_METHOD, REDUCTION ", DType? dtype", "sum, of all but NaNs.", .flags = OP_AUTOCAST_FLOAT32,
         .forward = nansum_forward, .backward = nansum_backward, .split = split_sum);

static Tensor *mean_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  input = is_given(call->args[3]) ? as_dtype(input, (DType)call->args[3].integer) : input;
  require_real(input, "input");
  DimSet set = reduced_dims(call->args, input->ndim);
  return reduce(REDUCE_SUM, input, set, call->args[2].integer, input->dtype,
                1 / (double)reduced_count(shape_of(input), set));
}

static void mean_backward(const Backward *back) {
  Ints shape = input_shape(back, 0);
  int64_t count = reduced_count(shape, reduced_dims(back->args, shape.count));
  GIVE(back, 0, OP(expand, unreduced(back, OP(div, back->grad, count ? count : 1)), shape));
}

OPERATOR(mean, DDP_AS_METHOD, REDUCTION ", DType? dtype", "The mean over some or all dimensions.",
         .flags = OP_TAKES_DEFERRED, .forward = mean_forward, .backward = mean_backward, .split = split_mean);

static Tensor *sum_to_size_composite(Call *call) {
  Tensor seen = seen_by_script(ARG(0)), *input = &seen;
  Ints shape = ints_of(call->args[1]);
  int64_t dims[MAX_DIMS];
  int count = 0;
  bool fits = shape.count <= MAX_DIMS;
  for (int d = 0, own = shape.count - input->ndim; d < input->ndim; d++, own++) {
    if (own < 0 || shape.at[own] != input->shape[d]) {
      fits &= own < 0 || shape.at[own] == 1;
      dims[count++] = d;
    }
  }
  REQUIRE(fits, "shape %s cannot be summed to %s", ints_text(shape_of(input)), ints_text(shape));
  if (count > 0 && shape.count == input->ndim) {
    return OP(sum, ARG(0), ((Ints){dims, count}), YES);
  }
  return OP(reshape, count ? OP(sum, ARG(0), ((Ints){dims, count})) : ARG(0), shape);
}

OPERATOR(sum_to_size, DDP_AS_METHOD, "Tensor input, Shape... size", "The opposite of broadcasting.",
         .flags = OP_TAKES_DEFERRED, .composite = sum_to_size_composite, .split = split_decomposes);

static Tensor *extreme_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Reduction kind = *(const Reduction *)call->op->data;
  Tensor *result = reduce(kind, input, reduced_dims(call->args, input->ndim), call->args[2].integer, input->dtype, 1);
  save(call, 0, input);
  save(call, 1, result);
  return result;
}

// Equal extremes share the gradient.
static void extreme_backward(const Backward *back) {
  Tensor *input = saved(back, 0);
  Tensor *wins = OP(logical_or, OP(eq, input, unreduced(back, saved(back, 1))), OP(isnan, input));
  GIVE(back, 0, OP(where, wins, OP(div, unreduced(back, back->grad), OP(sum, wins, back->args[1], YES)), 0));
}

OPERATOR(amax, DDP_AS_METHOD, REDUCTION, "The largest value over some or all dimensions.", .flags = OP_TAKES_DEFERRED,
         .forward = extreme_forward, .backward = extreme_backward, .data = &(const Reduction){REDUCE_MAX},
         .split = split_amax);
OPERATOR(amin, DDP_AS_METHOD, REDUCTION, "The smallest value over some or all dimensions.", .flags = OP_TAKES_DEFERRED,
         .forward = extreme_forward, .backward = extreme_backward, .data = &(const Reduction){REDUCE_MIN},
         .split = split_amin);

static Tensor *aminmax_composite(Call *call) {
  add_result(call, VALUE(OP(amax, ARG(0), call->args[1], call->args[2])));
  return OP(amin, ARG(0), call->args[1], call->args[2]);
}

OPERATOR(aminmax, DDP_AS_METHOD, REDUCTION, "amin, and then amax.", .flags = OP_TAKES_DEFERRED,
         .composite = aminmax_composite, .split = split_decomposes);

static Tensor *position_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Reduction kind = *(const Reduction *)call->op->data;
  bool keepdim = call->args[2].integer;
  if (is_given(call->args[1])) {
    return reduce(kind, input, 1U << wrap_dim(call->args[1].integer, input->ndim), keepdim, DTYPE_INT64, 1);
  }
  int64_t sizes[MAX_DIMS];
  Tensor *position = reduce(kind, OP(flatten, input), 1, false, DTYPE_INT64, 1);
  return OP(reshape, position, reduced_shape(shape_of(input), ~0U, keepdim, sizes));
}

OPERATOR(argmax, DDP_AS_METHOD, "Tensor input, Dim? dim, Bool keepdim = false",
         "The position of the first largest value, from 1.", .forward = position_forward,
         .data = &(const Reduction){REDUCE_ARGMAX}, .split = split_argmax);
OPERATOR(argmin, DDP_AS_METHOD, "Tensor input, Dim? dim, Bool keepdim = false",
         "The position of the first smallest value, from 1.", .forward = position_forward,
         .data = &(const Reduction){REDUCE_ARGMIN}, .split = split_argmin);

static Tensor *best(Call *call, bool largest) {
  Value input = call->args[0], other = call->args[1];
  if (other.kind == DDP_TENSOR) {
    return largest ? OP(maximum, input, other) : OP(minimum, input, other);
  }
  if (!is_given(other)) {
    return largest ? OP(amax, input) : OP(amin, input);
  }
  double number = other.kind == DDP_NUMBER ? other.number : 0.5;
  REQUIRE(number > -1e9 && number < 1e9 && number == (int)number, "dim must be a whole number, or else another tensor");
  REQUIRE(number != 0, "dim is 0, but dimensions and indices count from 1");
  int dim = (int)number - (number > 0);
  Tensor *positions = largest ? OP(argmax, input, dim, YES) : OP(argmin, input, dim, YES);
  Tensor *values = OP(gather, input, dim, positions);
  bool keepdim = call->args[2].integer;
  add_result(call, value_from_tensor(keepdim ? positions : OP(squeeze, positions, dim)));
  return keepdim ? values : OP(squeeze, values, dim);
}

static Tensor *max_composite(Call *call) { return best(call, true); }
static Tensor *min_composite(Call *call) { return best(call, false); }

OPERATOR(max, DDP_AS_METHOD, "Tensor input, Any? dim, Bool keepdim = false",
         "The largest value; along a dimension, the values and their positions; with a tensor, maximum.",
         .flags = OP_HOST_SCALARS | OP_TAKES_DEFERRED, .composite = max_composite, .split = split_max);
OPERATOR(min, DDP_AS_METHOD, "Tensor input, Any? dim, Bool keepdim = false",
         "The smallest value; along a dimension, the values and their positions; with a tensor, minimum.",
         .flags = OP_HOST_SCALARS | OP_TAKES_DEFERRED, .composite = min_composite, .split = split_min);

static Tensor *any_forward(Call *call) {
  return OP(ne, OP(sum, as_dtype(call->args[0].tensor, DTYPE_BOOL), call->args[1], call->args[2]), 0);
}

static Tensor *all_forward(Call *call) {
  return OP(eq, OP(sum, OP(logical_not, call->args[0]), call->args[1], call->args[2]), 0);
}

OPERATOR(any, DDP_AS_METHOD, REDUCTION, "Whether any element is non-zero, as a bool tensor.",
         .flags = OP_TAKES_DEFERRED, .forward = any_forward, .split = split_any);
OPERATOR(all, DDP_AS_METHOD, REDUCTION, "Whether every element is non-zero, as a bool tensor.",
         .flags = OP_TAKES_DEFERRED, .forward = all_forward, .split = split_all);
