// Finding values in sorted lists.
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/positions.h"

// `sorted` is one list, or has one for each row of `values`.
static Tensor *places_in(Tensor *sorted, Tensor *values, bool passes_equals) {
  DType dtype = dtype_for_arithmetic(promoted_dtype(TENSORS(sorted, values)));
  Tensor *places = tensor_empty(shape_of(values), DTYPE_INT64, sorted->device);
  if (!sorted->numel || !values->numel) {
    run_fill(places, 1);
    return places;
  }
  int64_t length = sorted->shape[sorted->ndim - 1], lists = sorted->numel / length;
  Ints shape = INTS(lists, values->numel / lists);
  values = OP(reshape, values->is_number ? OP(_convert, values, dtype, sorted->device) : values, shape);
  sorted = as_contiguous(as_dtype(OP(reshape, sorted, INTS(lists, length)), dtype));
  backend_for(places->device)->search(&OP(view, places, shape)->array, &sorted->array, &values->array, passes_equals);
  return places;
}

// Both searchsorted and bucketize have these after their two tensors.
enum { OUT_INT32 = 2, RIGHT, SIDE, SORTER };

static Tensor *as_asked(const Call *call, Tensor *places) {
  return call->args[OUT_INT32].integer ? as_dtype(places, DTYPE_INT32) : places;
}

static void require_lists_for(const Tensor *sorted, const Tensor *values) {
  int last = sorted->ndim - 1;
  REQUIRE(last >= 0, "sorted_sequence is a scalar, but must be a list");
  REQUIRE(last == 0 ||
              (values->ndim == sorted->ndim && ints_equal((Ints){sorted->shape, last}, (Ints){values->shape, last})),
          "sorted_sequence has shape %s and input %s; it must be one list, or differ only in the last dimension",
          ints_text(shape_of(sorted)), ints_text(shape_of(values)));
}

static Tensor *searchsorted_forward(Call *call) {
  Tensor *sorted = ARG(0);
  Value side = call->args[SIDE];
  require_lists_for(sorted, ARG(1));
  REQUIRE(!call->args[RIGHT].integer || !is_given(side) || side.integer, "right is true, but side is \"left\"");
  if (ARG(SORTER)) {
    require_shape(ARG(SORTER), shape_of(sorted), "sorter");
    sorted = OP(gather, sorted, -1, ARG(SORTER));
  }
  return as_asked(call, places_in(sorted, ARG(1), call->args[RIGHT].integer || side.integer));
}

// The result follows the tensor of one argument, each element of which is looked up in the others.
static bool split_lookup(Call *call, int looked_up) {
  Split split = ARG(looked_up)->split;
  if (!split.partition) {
    return false;
  }
  for (int arg = 0; arg < call->arg_count; arg++) {
    if (arg != looked_up) {
      align_argument(call, arg, (Split){NULL, NO_DIM});
    }
  }
  run_on_shares(call, split);
  return mark_results(call, split);
}

static bool split_searchsorted(Call *call) {
  Tensor sorted = whole_description(ARG(0)), values = whole_description(ARG(1));
  Split split = (is_split(ARG(1)) ? ARG(1) : ARG(0))->split;
  require_lists_for(&sorted, &values);
  if (sorted.ndim == 1 || split.dim == sorted.ndim - 1) {
    return split_lookup(call, 1);
  }
  if (!split.partition || (ARG(SORTER) && ARG(SORTER)->ndim != sorted.ndim)) {
    return false;
  }
  for (int arg = 0; arg < call->arg_count; arg++) {
    align_argument(call, arg, split);
  }
  run_on_shares(call, split);
  return mark_results(call, split);
}

OPERATOR(searchsorted, DDP_AS_FUNCTION,
         "Tensor sorted_sequence, Operand input, Bool out_int32 = false, Bool right = false, {left|right}? side, "
         "Tensor? sorter",
         "The position, from 1, at which each value would go into a sorted list: before equal ones, or to their right.",
         .forward = searchsorted_forward, .split = split_searchsorted);

static Tensor *bucketize_forward(Call *call) {
  require_ndim(ARG(1), 1, "boundaries");
  return as_asked(call, places_in(ARG(1), ARG(0), call->args[RIGHT].integer));
}

static bool split_elements(Call *call) { return split_lookup(call, 0); }

OPERATOR(bucketize, DDP_AS_FUNCTION, "Operand input, Tensor boundaries, Bool out_int32 = false, Bool right = false",
         "The bucket of each value: 1 up to the first boundary, 2 up to the second, and so on.",
         .forward = bucketize_forward, .split = split_elements);

static Tensor *as_list(Tensor *tensor, DType dtype, Device device) {
  return OP(flatten, tensor->is_number ? OP(_convert, tensor, dtype, device) : tensor);
}

static Tensor *isin_forward(Call *call) {
  enum { ELEMENTS, TESTS, INVERT = 3, MOST_COMPARED = 8 };
  DType dtype = dtype_for_arithmetic(promoted_dtype(TENSORS(ARG(ELEMENTS), ARG(TESTS))));
  Tensor *elements = as_list(ARG(ELEMENTS), dtype, call->device), *tests = as_list(ARG(TESTS), dtype, call->device);
  Tensor *found = new_zeros(shape_of(elements), DTYPE_BOOL, call->device);
  if (tests->numel <= MOST_COMPARED) {
    for (int64_t i = 0; i < tests->numel; i++) {
      size_t mark = pool_mark();
      run_map(FORMULA_logical_or, DTYPE_FLOAT32, found, TENSORS(found, OP(eq, elements, block_of(tests, 0, i, 1))));
      pool_drain(mark);
    }
  } else {
    tests = as_dtype(OP(sort, tests), dtype);
    for (int64_t first = 0, length = block_length(found->numel); first < found->numel; first += length) {
      size_t mark = pool_mark();
      Tensor *part = block_of(elements, 0, first, length);
      Tensor *places = places_in(block_of(tests, 0, 0, tests->numel - 1), part, false);
      run_map(FORMULA_eq, dtype, block_of(found, 0, first, length), TENSORS(part, OP(_gather, tests, 0, places)));
      pool_drain(mark);
    }
  }
  found = call->args[INVERT].integer ? OP(logical_not, found) : found;
  return tensor_over(found->storage, 0, shape_of(ARG(ELEMENTS)), DTYPE_BOOL);
}

OPERATOR(isin, DDP_AS_FUNCTION,
         "Operand elements, Operand test_elements, Bool assume_unique = false, Bool invert = false",
         "Whether each element equals any of test_elements.", .forward = isin_forward, .split = split_elements);
