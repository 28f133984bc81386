// Views that step through their input in other ways than it does: diagonals, sliding windows and stepped ranges.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

// A window on a tensor, relative to its first element.
typedef struct Window {
  int ndim;
  int64_t shape[MAX_DIMS], stride[MAX_DIMS], offset;
} Window;

// The data of these operators: the window that the arguments describe, on an input of any strides.
typedef struct WindowRule {
  Window (*describe)(const Value *args, Ints shape, const int64_t *stride);
} WindowRule;

static void append(Window *window, int64_t size, int64_t stride) {
  REQUIRE(window->ndim < MAX_DIMS, "the result would have more than %d dimensions", MAX_DIMS);
  window->shape[window->ndim] = size;
  window->stride[window->ndim++] = stride;
}

static Ints window_shape(const Window *window) { return (Ints){window->shape, window->ndim}; }
static Ints window_strides(const Window *window) { return (Ints){window->stride, window->ndim}; }

static Tensor *window_forward(Call *call) {
  Window window = ((const WindowRule *)call->op->data)->describe(call->args, shape_of(ARG(0)), ARG(0)->stride);
  return tensor_window(ARG(0), window_shape(&window), window_strides(&window), window.offset);
}

static void window_backward(const Backward *back, const WindowRule *rule) {
  Ints shape = input_shape(back, 0);
  int64_t row_major[MAX_DIMS];
  for (int64_t d = shape.count - 1, stride = 1; d >= 0; stride *= shape.at[d] ? shape.at[d] : 1, d--) {
    row_major[d] = stride;
  }
  Window window = rule->describe(back->args, shape, row_major);
  GIVE(back, 0,
       OP(_as_strided_scatter, NIL, back->grad, shape, ((Ints){row_major, shape.count}), window_shape(&window),
          window_strides(&window), window.offset));
}

#define WINDOW_OPERATOR(id, exposure, signature, help, function, rule) \
  static const WindowRule id##_rule = {function}; \
  static void id##_backward(const Backward *back) { window_backward(back, &id##_rule); } \
  OPERATOR(id, exposure, signature, help, .flags = OP_VIEW | OP_TAKES_DEFERRED, .forward = window_forward, \
           .backward = id##_backward, .data = &id##_rule, .split = (rule))

// ---- Diagonals ----

static Window diagonal_window(const Value *args, Ints shape, const int64_t *stride) {
  int row = wrap_dim(args[2].integer, shape.count), column = wrap_dim(args[3].integer, shape.count);
  REQUIRE(row != column, "dim1 and dim2 must be two dimensions of shape %s, but both are %d", ints_text(shape),
          row + 1);
  int64_t offset = args[1].integer, rows = shape.at[row], columns = shape.at[column], length = 0;
  Window window = {0};
  if (offset > -rows && offset < columns) {
    rows += offset < 0 ? offset : 0;
    columns -= offset > 0 ? offset : 0;
    length = rows < columns ? rows : columns;
    window.offset = offset > 0 ? offset * stride[column] : -offset * stride[row];
  }
  for (int d = 0; d < shape.count; d++) {
    if (d != row && d != column) {
      append(&window, shape.at[d], stride[d]);
    }
  }
  append(&window, length, stride[row] + stride[column]);
  return window;
}

static bool split_diagonal(Call *call) {
  int ndim = ARG(0)->ndim;
  DimSet both = 1U << wrap_dim(call->args[2].integer, ndim) | 1U << wrap_dim(call->args[3].integer, ndim);
  return split_reduces_others(call, both, false);
}

WINDOW_OPERATOR(diagonal, DDP_AS_METHOD, "Tensor input, Int offset = 0, Dim dim1 = 1, Dim dim2 = 2",
                "A view in which a diagonal of two dimensions becomes the last one.", diagonal_window, split_diagonal);

// The two new dimensions of diag_embed.
static DimSet embedding_dims(const Call *call) {
  int ndim = ARG(0)->ndim + 1;
  REQUIRE(ndim > 1 && ndim <= MAX_DIMS, "input must have 1 to %d dimensions, but has %d", MAX_DIMS - 1, ndim - 1);
  return dim_set(INTS(call->args[2].integer, call->args[3].integer), ndim);
}

static Tensor *diag_embed_forward(Call *call) {
  Tensor *input = ARG(0);
  DimSet added = embedding_dims(call);
  int64_t offset = call->args[1].integer, sizes[MAX_DIMS];
  REQUIRE(offset > -INT32_MAX && offset < INT32_MAX, "offset is %" PRId64 ", which is too far out", offset);
  for (int d = 0, own = 0; d <= input->ndim; d++) {
    sizes[d] = has_dim(added, d) ? input->shape[input->ndim - 1] + imaxabs(offset) : input->shape[own++];
  }
  Tensor *result = new_zeros((Ints){sizes, input->ndim + 1}, input->dtype, input->device);
  Window window = diagonal_window(call->args, shape_of(result), result->stride);
  run_copy(tensor_window(result, window_shape(&window), window_strides(&window), window.offset), input);
  return result;
}

static void diag_embed_backward(const Backward *back) {
  GIVE(back, 0, OP(diagonal, back->grad, back->args[1], back->args[2], back->args[3]));
}

static bool split_diag_embed(Call *call) {
  Split split = ARG(0)->split;
  DimSet added = embedding_dims(call);
  if (split.dim == ARG(0)->ndim - 1) {
    return false;
  }
  run_on_shares(call, split);
  for (int d = 0; d <= split.dim; d++) {
    split.dim += has_dim(added, d);
  }
  return mark_results(call, split);
}

OPERATOR(diag_embed, DDP_AS_METHOD, "Tensor input, Int offset = 0, Dim dim1 = -2, Dim dim2 = -1",
         "Matrices of zeros that have the last dimension on a diagonal.", .forward = diag_embed_forward,
         .backward = diag_embed_backward, .split = split_diag_embed);

static Tensor *diag_composite(Call *call) {
  REQUIRE(ARG(0)->ndim == 1 || ARG(0)->ndim == 2, "input must be a vector or a matrix, but has shape %s",
          ints_text(shape_of(ARG(0))));
  return ARG(0)->ndim == 1 ? OP(diag_embed, ARG(0), call->args[1])
                           : OP(_contiguous, OP(diagonal, ARG(0), call->args[1]));
}

OPERATOR(diag, DDP_AS_METHOD, "Tensor input, Int diagonal = 0",
         "A matrix with a vector on a diagonal, or a copy of a matrix's diagonal.", .composite = diag_composite);

SHORTHAND_OPERATOR(diagflat, "Tensor input, Int offset = 0", "A matrix with all the elements on a diagonal.",
                   OP(diag_embed, OP(flatten, ARG(0)), call->args[1]), .split = split_decomposes);

static Tensor *trace_composite(Call *call) {
  require_ndim(ARG(0), 2, "input");
  return OP(sum, OP(diagonal, ARG(0)));
}

OPERATOR(trace, DDP_AS_METHOD, "Tensor input", "The sum of a matrix's diagonal.", .flags = OP_AUTOCAST_FLOAT32,
         .composite = trace_composite);

// ---- Sliding windows, and stepped ranges ----

// `shape` with every step-th position of a dimension, of which the last `spare` ones are not taken.
static Window stepping(Ints shape, const int64_t *stride, int dim, int64_t step, int64_t spare) {
  REQUIRE(step > 0, "step must be at least 1, not %" PRId64, step);
  Window window = {0};
  for (int d = 0; d < shape.count; d++) {
    int64_t size = d != dim ? shape.at[d] : shape.at[d] > spare ? (shape.at[d] - spare - 1) / step + 1 : 0;
    append(&window, size, d == dim && size > 1 ? stride[d] * step : stride[d]);
  }
  return window;
}

static Window sliding_window(const Value *args, Ints shape, const int64_t *stride) {
  int dim = wrap_dim(args[1].integer, shape.count);
  int64_t size = args[2].integer, most = shape.count ? shape.at[dim] : 1;
  REQUIRE(size >= 0 && size <= most, "size is %" PRId64 ", but dimension %d of shape %s has %" PRId64 " positions",
          size, dim + 1, ints_text(shape), most);
  Window window = stepping(shape, stride, dim, args[3].integer, size - 1);
  append(&window, size, shape.count ? stride[dim] : 1);
  return window;
}

WINDOW_OPERATOR(unfold, DDP_AS_METHOD, "Tensor input, Dim dimension, Int size, Int step",
                "A view of the windows of `size` along a dimension, `step` apart, each in a new last dimension.",
                sliding_window, split_along_dims);

static Window stepped_window(const Value *args, Ints shape, const int64_t *stride) {
  return stepping(shape, stride, wrap_dim(args[1].integer, shape.count), args[2].integer, 0);
}

// A rank's rows need not lie evenly apart, so they are copied.
static bool split_every_nth(Call *call) {
  if (split_along_dims(call)) {
    return true;
  }
  Tensor *input = ARG(0);
  Tensor *positions = OP(arange, 1, input->split.partition->size, call->args[2], DTYPE_INT64, DEVICE_CPU);
  modes.placement = ON_WHOLE;
  return give_result(call, as_view_of(OP(index_select, input, call->args[1], positions), input));
}

WINDOW_OPERATOR(_every_nth, INTERNAL, "Tensor input, Dim dim, Int step",
                "A view of the positions 1, 1 + step, and so on.", stepped_window, split_every_nth);

// ---- Any strides ----

static Tensor *window_of_dense_forward(Call *call) {
  return tensor_window(ARG(0), ints_of(call->args[2]), ints_of(call->args[3]), call->args[4].integer);
}

static void window_of_dense_backward(const Backward *back) {
  const Value *args = back->args;
  GIVE(back, 0, OP(_as_strided_scatter, NIL, back->grad, input_shape(back, 0), args[1], args[2], args[3], args[4]));
}

OPERATOR(_window_of_dense, INTERNAL, "Tensor input, Ints input_strides, Ints shape, Ints strides, Int offset",
         "as_strided, unchecked.", .flags = OP_VIEW, .forward = window_of_dense_forward,
         .backward = window_of_dense_backward);

// Checks the arguments, and returns the window with a size of 1 wherever the stride is 0.
static Window requested_window(const Call *call, const Tensor *input) {
  Ints shape = ints_of(call->args[1]), strides = ints_of(call->args[2]);
  REQUIRE(tensor_is_contiguous(input) || (tensor_is_dense(input) && !input->storage->channels_last.channels),
          "input has gaps or repeats in memory, or channels that lie last; call :contiguous() on it first");
  REQUIRE(shape.count == strides.count, "size is %s, but stride is %s", ints_text(shape), ints_text(strides));
  bool is_empty = shape_numel(shape) == 0;
  Window window = {.offset = call->args[3].integer};
  double last = (double)window.offset;
  for (int d = 0; d < shape.count; d++) {
    REQUIRE(strides.at[d] >= 0, "stride is %s, but may not be negative", ints_text(strides));
    append(&window, strides.at[d] || is_empty ? shape.at[d] : 1, shape.at[d] > 1 && !is_empty ? strides.at[d] : 1);
    last += (double)(shape.at[d] - 1) * (double)strides.at[d];
  }
  REQUIRE(window.offset >= 0 && (is_empty || last < (double)input->numel),
          "size %s, stride %s and storage_offset %" PRId64 " reach outside the %" PRId64 " elements of input",
          ints_text(shape), ints_text(strides), window.offset, input->numel);
  return window;
}

static Tensor *as_strided_composite(Call *call) {
  Tensor *input = ARG(0);
  Window window = requested_window(call, input);
  REQUIRE(!is_given(call->args[3]) || input->data == input->storage->data,
          "storage_offset counts from the start of the memory, but input starts later; use its base, or a clone");
  Tensor *view =
      OP(_window_of_dense, input, strides_of(input), window_shape(&window), window_strides(&window), window.offset);
  return OP(expand, view, call->args[1]);
}

// The gathered tensor is row-major, so it is first laid out as the whole is.
static bool split_as_strided(Call *call) {
  Tensor whole = whole_description(ARG(0));
  Window window = requested_window(call, &whole);
  Tensor *copy = OP(_as_strided_copy, gather_operand(ARG(0)), shape_of(&whole), strides_of(&whole),
                    window_shape(&window), window_strides(&window), window.offset);
  return give_result(call, as_view_of(OP(expand, copy, call->args[1]), ARG(0)));
}

OPERATOR(as_strided, DDP_AS_METHOD, "Tensor input, Shape size, Ints stride, Int? storage_offset",
         "A view with any strides, within the memory of input, which must have no gaps.",
         .composite = as_strided_composite, .split = split_as_strided);
