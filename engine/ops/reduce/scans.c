// Running sums, products and extremes along a dimension, and differences.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/reduce/reductions.h"
#include "ops/reduce/split_reductions.h"

enum { INPUT, DIM, IS_REVERSE, FACTORS };

// The input, which is no scalar, has an arithmetic dtype.
static Tensor *scanned(ScanKind kind, Tensor *input, int dim, bool is_reverse, const Tensor *extra) {
  Tensor *result = tensor_empty(shape_of(input), input->dtype, input->device);
  if (input->numel) {
    backend_for(input->device)
        ->scan(&(Scan){kind, &result->array, &input->array, array_or_null(extra), dim, is_reverse});
  }
  return result;
}

static Tensor *scan_forward(Call *call) {
  ScanKind kind = *(const ScanKind *)call->op->data;
  Tensor *factors = kind == SCAN_LINEAR ? ARG(FACTORS) : NULL;
  Tensor *result = scanned(kind, ARG(INPUT), (int)call->args[DIM].integer, call->args[IS_REVERSE].integer, factors);
  if (kind != SCAN_SUM) {
    save(call, 0, factors ? factors : ARG(INPUT));
    save(call, 1, result);
  }
  return result;
}

static Value other_way(const Backward *back) { return value_from_boolean(!back->args[IS_REVERSE].integer); }

// All but one end of the dimension. Of two neighbours, these are the ones that the scan meets earlier, or later.
static Tensor *neighbours(const Backward *back, Tensor *tensor, bool are_later) {
  int dim = (int)back->args[DIM].integer;
  int64_t size = tensor->shape[dim];
  return size ? OP(narrow, tensor, dim, (int)(are_later != back->args[IS_REVERSE].integer), size - 1) : tensor;
}

static Tensor *earlier(const Backward *back, Tensor *tensor) { return neighbours(back, tensor, false); }
static Tensor *later(const Backward *back, Tensor *tensor) { return neighbours(back, tensor, true); }

// Each gradient, plus those of all later results, carried back through the factors between them.
static Tensor *carried_back(const Backward *back, Tensor *factors) {
  return OP(_linear_scan, back->grad, back->args[DIM], other_way(back), factors);
}

static void sum_backward(const Backward *back) {
  GIVE(back, INPUT, OP(_cumsum, back->grad, back->args[DIM], other_way(back)));
}

static void linear_backward(const Backward *back) {
  Tensor *carried = carried_back(back, saved(back, 0));
  GIVE(back, INPUT, carried);
  GIVE(back, FACTORS, OP(mul, later(back, carried), earlier(back, saved(back, 1))));
}

// Nothing is divided, so zeros need no case of their own.
static void product_backward(const Backward *back) {
  Tensor *input = saved(back, 0), *carried = carried_back(back, later(back, input));
  int dim = (int)back->args[DIM].integer;
  if (input->shape[dim] > 0) {
    int start = !back->args[IS_REVERSE].integer;
    carried = OP(mul, carried, OP(_narrow_backward, earlier(back, saved(back, 1)), dim, start, input->shape[dim], 1));
  }
  GIVE(back, INPUT, carried);
}

// The results never fall, so no exponent is positive.
static void log_sum_exp_backward(const Backward *back) {
  Tensor *result = saved(back, 1), *steps = OP(sub, earlier(back, result), later(back, result));
  Tensor *factors = OP(exp, OP(where, OP(isnan, steps), 0, steps));
  GIVE(back, INPUT, OP(mul, OP(exp, OP(sub, saved(back, 0), result)), carried_back(back, factors)));
}

#define SCAN "Tensor input, Dim dim, Bool is_reverse = false"

OPERATOR(_cumsum, INTERNAL, SCAN, "cumsum, from either end.", .forward = scan_forward, .backward = sum_backward,
         .data = &(const ScanKind){SCAN_SUM});
OPERATOR(_cumprod, INTERNAL, SCAN, "cumprod, from either end.", .forward = scan_forward, .backward = product_backward,
         .data = &(const ScanKind){SCAN_PRODUCT});
OPERATOR(_logcumsumexp, INTERNAL, SCAN, "logcumsumexp, from either end.", .forward = scan_forward,
         .backward = log_sum_exp_backward, .data = &(const ScanKind){SCAN_LOG_SUM_EXP});
OPERATOR(_linear_scan, INTERNAL, SCAN ", Tensor factors",
         "Each input, plus the result before it times the factor between the two.", .forward = scan_forward,
         .backward = linear_backward, .data = &(const ScanKind){SCAN_LINEAR});

static Tensor *running_total(const Call *call, const Operator *scan, DType dtype) {
  int dim = wrap_dim(call->args[DIM].integer, ARG(INPUT)->ndim);
  bool changes_values = dtype < ARG(INPUT)->dtype || dtype != dtype_for_arithmetic(dtype);
  Tensor *input = OP(to, changes_values ? OP(to, ARG(INPUT), dtype) : ARG(INPUT), dtype_for_arithmetic(dtype));
  return OP(to, input->ndim ? operator_call(scan, VALUES(input, dim), NULL) : OP(clone, input), dtype);
}

static Tensor *cumsum_composite(Call *call) {
  return running_total(call, OP_NAMED(_cumsum), total_dtype(ARG(INPUT), call->args[2]));
}

static Tensor *cumprod_composite(Call *call) {
  return running_total(call, OP_NAMED(_cumprod), total_dtype(ARG(INPUT), call->args[2]));
}

static Tensor *logcumsumexp_composite(Call *call) {
  require_real(ARG(INPUT), "input");
  return running_total(call, OP_NAMED(_logcumsumexp), ARG(INPUT)->dtype);
}

OPERATOR(cumsum, DDP_AS_METHOD, "Tensor input, Dim dim, DType? dtype", "Running sums along a dimension.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_HAS_IN_PLACE_FORM, .composite = cumsum_composite, .split = split_cumsum);
OPERATOR(cumprod, DDP_AS_METHOD, "Tensor input, Dim dim, DType? dtype", "Running products along a dimension.",
         .flags = OP_AUTOCAST_FLOAT32 | OP_HAS_IN_PLACE_FORM, .composite = cumprod_composite,
         .split = split_along_dims);
OPERATOR(logcumsumexp, DDP_AS_METHOD, "Tensor input, Dim dim", "log(cumsum(exp(x))), without overflow.",
         .composite = logcumsumexp_composite, .split = split_along_dims);

static Tensor *running_extreme_forward(Call *call) {
  Tensor *input = ARG(INPUT), *positions = tensor_empty(shape_of(input), DTYPE_INT64, input->device);
  int dim = wrap_dim(call->args[DIM].integer, input->ndim);
  add_result(call, VALUE(positions));
  save(call, 0, positions);
  if (!input->ndim) {
    run_fill(positions, 1);
    return OP(clone, input);
  }
  Tensor *wide = as_dtype(input, dtype_for_arithmetic(input->dtype));
  return as_dtype(scanned(*(const ScanKind *)call->op->data, wide, dim, false, positions), input->dtype);
}

static void running_extreme_backward(const Backward *back) {
  Tensor *grad = back->grad;
  int dim = wrap_dim(back->args[DIM].integer, grad->ndim);
  GIVE(back, INPUT, grad->ndim ? OP(_scatter, OP(zeros_like, grad), dim, saved(back, 0), grad, YES) : grad);
}

OPERATOR(cummax, DDP_AS_METHOD, "Tensor input, Dim dim",
         "The largest value so far along a dimension, and its latest position.", .forward = running_extreme_forward,
         .backward = running_extreme_backward, .data = &(const ScanKind){SCAN_MAX}, .split = split_along_dims);
OPERATOR(cummin, DDP_AS_METHOD, "Tensor input, Dim dim",
         "The smallest value so far along a dimension, and its latest position.", .forward = running_extreme_forward,
         .backward = running_extreme_backward, .data = &(const ScanKind){SCAN_MIN}, .split = split_along_dims);

static Tensor *diff_composite(Call *call) {
  enum { COUNT = 1, ALONG, PREPEND, APPEND };
  Tensor *result = ARG(INPUT);
  int64_t count = call->args[COUNT].integer;
  REQUIRE(result->ndim > 0, "input is a scalar, and has no dimension to take differences along");
  REQUIRE(count >= 0, "n must not be negative, but is %" PRId64, count);
  int dim = wrap_dim(call->args[ALONG].integer, result->ndim);
  if (count == 0) {
    return OP(clone, result);
  }
  result = ARG(PREPEND) ? OP(cat, TENSORS(ARG(PREPEND), result), dim) : result;
  result = ARG(APPEND) ? OP(cat, TENSORS(result, ARG(APPEND)), dim) : result;
  int64_t size = seen_shape(result).at[dim];
  if (count >= size) {
    return OP(clone, OP(narrow, result, dim, 0, 0));
  }
  size_t mark = pool_mark();
  while (count-- > 0) {
    size--;
    Tensor *next = OP(narrow, result, dim, 1, size), *own = OP(narrow, result, dim, 0, size);
    result = retain(result->dtype == DTYPE_BOOL ? OP(ne, next, own) : OP(sub, next, own));
    pool_drain(mark);
    pool_adopt(result);
  }
  return result;
}

OPERATOR(diff, DDP_AS_METHOD, "Tensor input, Int n = 1, Dim dim = -1, Tensor? prepend, Tensor? append",
         "The differences of neighbours along a dimension, taken n times.", .composite = diff_composite,
         .split = split_decomposes);
