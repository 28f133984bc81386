#include "dispatch/view_tracking.h"

#include "dispatch/kernel_calls.h"

// The window operators treat a tensor as if it were laid out like the base, whose strides they are given.
#define WINDOW_PARAMETERS "Ints base_shape, Ints base_strides, Ints shape, Ints strides, Int offset"
#define WINDOW_OF(args, first) \
  (args)[first], (args)[(first) + 1], (args)[(first) + 2], (args)[(first) + 3], (args)[(first) + 4]

static Tensor *zeros_like_base(const Value *window, const Tensor *model) {
  Ints shape = ints_of(window[0]), strides = ints_of(window[1]);
  int64_t span = 1;
  for (int d = 0; d < shape.count; d++) {
    span += shape.at[d] ? (shape.at[d] - 1) * strides.at[d] : 0;
  }
  return tensor_window(new_zeros(INTS(span), model->dtype, model->device), shape, strides, 0);
}

static Tensor *copy_like_base(const Value *window, Tensor *source) {
  Tensor *copy = zeros_like_base(window, source);
  run_copy(copy, source);
  return copy;
}

static Tensor *window_on(const Value *window, const Tensor *base) {
  return tensor_window(base, ints_of(window[2]), ints_of(window[3]), window[4].integer);
}

static Tensor *as_strided_copy_forward(Call *call) {
  return window_on(call->args + 1, copy_like_base(call->args + 1, call->args[0].tensor));
}

static void as_strided_backward(const Backward *back) {
  GIVE(back, 0, OP(_as_strided_scatter, NIL, back->grad, WINDOW_OF(back->args, 1)));
}

OPERATOR(_as_strided_copy, INTERNAL, "Tensor base, " WINDOW_PARAMETERS, "A strided window, copied.",
         .forward = as_strided_copy_forward, .backward = as_strided_backward);

static Tensor *every_nth(const Tensor *tensor, int dim, int64_t first, int64_t step) {
  Tensor *window = tensor_window(tensor, shape_of(tensor), strides_of(tensor), first * tensor->stride[dim]);
  int64_t size = (tensor->shape[dim] - first - 1) / step + 1;
  window->numel = window->numel / window->shape[dim] * size;
  window->shape[dim] = size;
  window->stride[dim] *= size > 1 ? step : 1;
  return window;
}

// Takes positions that lie far enough apart in each pass, so that none writes an element twice.
static void add_to_overlapping(Tensor *window, Tensor *values) {
  int64_t reach = 0;
  int dim = tensor_overlapping_dim(window, &reach);
  if (dim < 0) {
    run_map(FORMULA_add, window->dtype, window, TENSORS(window, values));
    return;
  }
  int64_t size = window->shape[dim], passes = window->stride[dim] ? (reach - 1) / window->stride[dim] + 1 : size;
  for (int64_t first = 0; first < passes && first < size; first++) {
    size_t mark = pool_mark();
    add_to_overlapping(every_nth(window, dim, first, passes), every_nth(values, dim, first, passes));
    pool_drain(mark);
  }
}

static Tensor *summed_into_base(const Value *window, Tensor *values) {
  Tensor wide = *values;
  wide.dtype = dtype_for_arithmetic(values->dtype);
  Tensor *sums = zeros_like_base(window, &wide);
  add_to_overlapping(window_on(window, sums), broadcast_window(values, ints_of(window[2])));
  return as_dtype(sums, values->dtype);
}

static Tensor *as_strided_scatter_forward(Call *call) {
  Tensor *base = call->args[0].tensor, *values = call->args[1].tensor;
  const Value *window = call->args + 2;
  if (!base && tensor_overlaps_itself(tensor_window(values, ints_of(window[2]), ints_of(window[3]), 0))) {
    return summed_into_base(window, values);
  }
  Tensor *result = base ? copy_like_base(window, base) : zeros_like_base(window, values);
  run_copy(window_on(window, result), values);
  return result;
}

static void as_strided_scatter_backward(const Backward *back) {
  GIVE(back, 0, OP(_as_strided_scatter, back->grad, 0.0, WINDOW_OF(back->args, 2)));
  GIVE(back, 1, OP(_as_strided_copy, back->grad, WINDOW_OF(back->args, 2)));
}

OPERATOR(_as_strided_scatter, INTERNAL, "Tensor? base, Operand values, " WINDOW_PARAMETERS,
         "A copy of the base with a strided window replaced, or zeros with the values added to it.",
         .forward = as_strided_scatter_forward, .backward = as_strided_scatter_backward);

// These two only record: the memory already is as they describe.
static Tensor *same_window_forward(Call *call) { return window_on(call->args + 1, call->args[0].tensor); }

OPERATOR(_as_strided, INTERNAL, "Tensor base, " WINDOW_PARAMETERS, "The history of a view.",
         .forward = same_window_forward, .backward = as_strided_backward);

static Tensor *same_base_forward(Call *call) { return tensor_alias(call->args[0].tensor); }

OPERATOR(_copy_slices, INTERNAL, "Tensor base, Tensor view, " WINDOW_PARAMETERS,
         "The history of a base whose view was changed.", .forward = same_base_forward,
         .backward = as_strided_scatter_backward);

static int64_t offset_in_base(const Tensor *view) {
  return ((char *)view->data - (char *)view->base->data) / dtype_size(view->dtype);
}

static void take_history(Tensor *tensor, const Tensor *model) {
  ASSIGN(tensor->node, model->node);
  tensor->output = model->output;
  tensor->requires_grad = model->requires_grad;
}

void view_link(Tensor *view, Tensor *source) {
  view->is_unrecorded_view = source->is_unrecorded_view || (!modes.grad_enabled && source->requires_grad);
  if (!modes.grad_enabled) {
    return;
  }
  ASSIGN(view->base, source->base ? source->base : source);
  view->rewrites = view->base->rewrites;
}

void view_refresh(Tensor *tensor) {
  if (!view_is_stale(tensor)) {
    return;
  }
  Tensor *base = tensor->base;
  if (base->storage != tensor->storage) {
    ASSIGN(tensor->base, NULL); // The base was given other memory.
    return;
  }
  int64_t distinct[MAX_DIMS];
  for (int d = 0; d < tensor->ndim; d++) {
    distinct[d] = tensor->stride[d] == 0 && tensor->shape[d] > 1 ? 1 : tensor->shape[d];
  }
  Modes outer = modes;
  modes.grad_enabled = true;
  modes.placement = outer.placement == ON_WHOLE ? IGNORING_SPLITS : outer.placement;
  Tensor *window = OP(_as_strided, base, shape_of(base), strides_of(base), ((Ints){distinct, tensor->ndim}),
                      strides_of(tensor), offset_in_base(tensor));
  take_history(tensor, OP(expand, window, shape_of(tensor)));
  modes = outer;
  tensor->rewrites = base->rewrites;
}

void view_check_change(const Tensor *tensor) {
  REQUIRE(!modes.grad_enabled || !tensor->is_unrecorded_view,
          "cannot change a view that was made under no_grad, of a tensor that requires a gradient; "
          "make the view and the change both inside ddp.no_grad, or both outside");
  const Tensor *base = tensor->base && tensor->base->storage == tensor->storage ? tensor->base : tensor;
  REQUIRE(!modes.grad_enabled || !base->requires_grad || base->node,
          "cannot change %s leaf that requires a gradient in place; do it inside ddp.no_grad",
          base == tensor ? "a" : "a view of a");
  REQUIRE(!modes.grad_enabled || !tensor_overlaps_itself(base),
          "cannot change a view of an expanded or unfolded tensor in place, since its elements share memory; clone it "
          "first");
}

void view_note_change(Tensor *tensor) {
  Tensor *base = tensor->base;
  if (!base || base->storage != tensor->storage) {
    ASSIGN(tensor->base, NULL);
    tensor->rewrites++;
    return;
  }
  SplitMode placement = modes.placement;
  modes.placement = placement == ON_WHOLE ? IGNORING_SPLITS : placement;
  take_history(base, OP(_copy_slices, base, tensor, shape_of(base), strides_of(base), shape_of(tensor),
                        strides_of(tensor), offset_in_base(tensor)));
  modes.placement = placement;
  // The view is left stale too: its later uses must reach the base's new history, not go round it.
  base->rewrites++;
}
