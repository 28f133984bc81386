// Views that reorder, repeat or cut dimensions.
#include <inttypes.h>

#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

static Tensor *permute_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Ints dims = ints_of(call->args[1]);
  REQUIRE(dims.count == input->ndim, "%d dimensions are listed, but input has shape %s", dims.count,
          ints_text(shape_of(input)));
  dim_set(dims, input->ndim);
  int64_t sizes[MAX_DIMS], strides[MAX_DIMS];
  for (int d = 0; d < dims.count; d++) {
    sizes[d] = input->shape[wrap_dim(dims.at[d], dims.count)];
    strides[d] = input->stride[wrap_dim(dims.at[d], dims.count)];
  }
  return tensor_window(input, (Ints){sizes, dims.count}, (Ints){strides, dims.count}, 0);
}

static void permute_backward(const Backward *back) {
  Ints dims = ints_of(back->args[1]);
  int64_t inverse[MAX_DIMS];
  for (int d = 0; d < dims.count; d++) {
    inverse[wrap_dim(dims.at[d], dims.count)] = d;
  }
  GIVE(back, 0, OP(permute, back->grad, ((Ints){inverse, dims.count})));
}

static bool split_permute(Call *call) {
  Split split = ARG(0)->split;
  run_on_shares(call, split);
  int dim = 0;
  while (wrap_dim(call->args[1].integers[dim], ARG(0)->ndim) != split.dim) {
    dim++;
  }
  return mark_results(call, (Split){split.partition, dim});
}

OPERATOR(permute, DDP_AS_METHOD, "Tensor input, Dims... dims", "A view with the dimensions in this order.",
         .flags = OP_VIEW | OP_TAKES_DEFERRED, .forward = permute_forward, .backward = permute_backward,
         .split = split_permute);

static Tensor *transpose_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  int first = wrap_dim(call->args[1].integer, input->ndim), second = wrap_dim(call->args[2].integer, input->ndim);
  int64_t dims[MAX_DIMS] = {0, 1, 2, 3, 4, 5, 6, 7};
  dims[first] = second;
  dims[second] = first;
  return OP(permute, input, ((Ints){dims, input->ndim}));
}

OPERATOR(transpose, DDP_AS_METHOD, "Tensor input, Dim dim0, Dim dim1", "A view with two dimensions swapped.",
         .flags = OP_TAKES_DEFERRED, .composite = transpose_composite, .split = split_decomposes);

static Tensor *movedim_composite(Call *call) {
  Ints from = ints_of(call->args[1]), to = ints_of(call->args[2]);
  int ndim = ARG(0)->ndim, next = 0;
  REQUIRE(from.count == to.count, "source lists %d dimensions, but destination %d", from.count, to.count);
  DimSet moved = dim_set(from, ndim), taken = dim_set(to, ndim);
  int64_t dims[MAX_DIMS];
  for (int i = 0; i < from.count; i++) {
    dims[wrap_dim(to.at[i], ndim)] = wrap_dim(from.at[i], ndim);
  }
  for (int d = 0; d < ndim; d++) {
    while (has_dim(moved, next)) {
      next++;
    }
    if (!has_dim(taken, d)) {
      dims[d] = next++;
    }
  }
  return OP(permute, ARG(0), ((Ints){dims, ndim}));
}

OPERATOR(movedim, DDP_AS_METHOD, "Tensor input, Dims source, Dims destination",
         "A view with some dimensions moved, and the others in their order.", .flags = OP_TAKES_DEFERRED,
         .composite = movedim_composite, .split = split_decomposes);

static Tensor *t_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  REQUIRE(input->ndim <= 2, "input has shape %s, but may have at most 2 dimensions; use transpose",
          ints_text(shape_of(input)));
  return OP(transpose, input, 0, -1);
}

OPERATOR(t, DDP_AS_METHOD, "Tensor input", "A matrix, transposed.", .flags = OP_TAKES_DEFERRED,
         .composite = t_composite, .split = split_decomposes);

static Tensor *expand_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Ints asked = ints_of(call->args[1]);
  REQUIRE(asked.count >= input->ndim && asked.count <= MAX_DIMS, "shape %s cannot be expanded to %s",
          ints_text(shape_of(input)), ints_text(asked));
  int64_t sizes[MAX_DIMS];
  for (int d = 0, own = input->ndim - asked.count; d < asked.count; d++, own++) {
    sizes[d] = asked.at[d] == -1 && own >= 0 ? input->shape[own] : asked.at[d];
  }
  return broadcast_window(input, (Ints){sizes, asked.count});
}

// The pass sums over the repeated dimensions.
static void expand_backward(const Backward *back) { GIVE(back, 0, back->grad); }

static bool split_expand(Call *call) {
  Ints asked = ints_of(call->args[1]);
  Split split = {ARG(0)->split.partition, ARG(0)->split.dim + asked.count - ARG(0)->ndim};
  if (asked.count < ARG(0)->ndim || asked.count > MAX_DIMS ||
      (asked.at[split.dim] != -1 && asked.at[split.dim] != split.partition->size)) {
    return false;
  }
  int64_t sizes[MAX_DIMS];
  call->args[1] = value_from_ints(resized_shape(asked, split.dim, -1, sizes));
  run_on_shares(call, ARG(0)->split);
  return mark_results(call, split);
}

OPERATOR(expand, DDP_AS_METHOD, "Tensor input, Shape... size",
         "A view that repeats dimensions of size 1. A size of -1 stays as it is.", .flags = OP_VIEW | OP_TAKES_DEFERRED,
         .forward = expand_forward, .backward = expand_backward, .split = split_expand);

static Tensor *slice_of(const Tensor *input, int dim, int64_t start, int64_t length) {
  int64_t sizes[MAX_DIMS];
  return tensor_window(input, resized_shape(shape_of(input), dim, length, sizes), strides_of(input),
                       start * input->stride[dim]);
}

static int cut_dim(const Tensor *input, int64_t dim) {
  REQUIRE(input->ndim > 0, "input is a scalar, and has no dimension to cut; use item() for its value");
  return wrap_dim(dim, input->ndim);
}

static int64_t from_start(int64_t position, int64_t size) { return position < 0 ? position + size : position; }

// Returns the start, from 0.
static int64_t checked_start(const Call *call, const Tensor *input) {
  int dim = cut_dim(input, call->args[1].integer);
  int64_t given = call->args[2].integer, length = call->args[3].integer, size = input->shape[dim];
  int64_t start = from_start(given, size);
  REQUIRE(start >= 0 && length >= 0 && length <= size - start,
          "start %" PRId64 " and length %" PRId64 " do not fit dimension %d of shape %s", given + (given >= 0), length,
          dim + 1, ints_text(shape_of(input)));
  return start;
}

static Tensor *narrow_forward(Call *call) {
  int64_t start = checked_start(call, ARG(0));
  return slice_of(ARG(0), cut_dim(ARG(0), call->args[1].integer), start, call->args[3].integer);
}

static void narrow_backward(const Backward *back) {
  Ints shape = input_shape(back, 0);
  int dim = wrap_dim(back->args[1].integer, shape.count);
  GIVE(back, 0, OP(_narrow_backward, back->grad, dim, from_start(back->args[2].integer, shape.at[dim]), shape.at[dim]));
}

static Split split_of_slice(Split split, int64_t start, int64_t length) {
  PartitionBuilder builder = {.rank = split.partition->rank};
  partition_add_range(&builder, split.partition, start, start + length);
  return (Split){partition_finish(&builder, 1), split.dim};
}

static bool starts_a_batch(const Partition *partition, int64_t position) {
  return position == partition->size || position % partition->period == 0 ||
         partition_owner(partition, position, NULL) < partition_owner(partition, position - 1, NULL);
}

// Spreads a slice evenly, so that no rank idles. One row cannot be spread, and whole batches are as even as they were.
static Tensor *rebalanced(Tensor *slice, const Tensor *input, int64_t start) {
  int64_t length = slice->split.partition->size;
  if (length <= 1 ||
      (starts_a_batch(input->split.partition, start) && starts_a_batch(input->split.partition, start + length))) {
    return slice;
  }
  Tensor *even = redistribute(slice, even_partition(length));
  return even == slice ? slice : as_view_of(even, input);
}

static bool split_narrow(Call *call) {
  Tensor *input = ARG(0), whole = whole_description(input);
  int64_t start = checked_start(call, &whole);
  if (split_along_dims(call)) {
    return true;
  }
  Split split = split_of_slice(input->split, start, call->args[3].integer);
  int64_t own_start = partition_own_before(input->split.partition, start);
  Tensor *slice = mark_split(OP(narrow, input, split.dim, own_start, split.partition->share), split);
  return give_result(call, call->op == OP_NAMED(narrow) ? rebalanced(slice, input, start) : slice);
}

OPERATOR(narrow, DDP_AS_METHOD, "Tensor input, Dim dim, Dim start, Int length",
         "A view of `length` positions of a dimension.", .flags = OP_VIEW | OP_TAKES_DEFERRED,
         .forward = narrow_forward, .backward = narrow_backward, .split = split_narrow);

OPERATOR(_narrow_in_place, INTERNAL, "Tensor input, Dim dim, Dim start, Int length",
         "As narrow, for assignments: the rows of a split tensor stay on their ranks.", .flags = OP_VIEW,
         .forward = narrow_forward, .backward = narrow_backward, .split = split_narrow);

static Tensor *fill_around_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  int dim = (int)call->args[1].integer;
  int64_t start = call->args[2].integer, size = call->args[3].integer, end = start + input->shape[dim];
  int64_t sizes[MAX_DIMS];
  Tensor *result =
      tensor_empty_ordered(resized_shape(shape_of(input), dim, size, sizes), input->dtype, input->device, input);
  run_fill(slice_of(result, dim, 0, start), call->args[4].number);
  run_copy(slice_of(result, dim, start, input->shape[dim]), input);
  run_fill(slice_of(result, dim, end, size - end), call->args[4].number);
  return result;
}

static void fill_around_backward(const Backward *back) {
  GIVE(back, 0, OP(narrow, back->grad, back->args[1], back->args[2], input_shape(back, 0).at[back->args[1].integer]));
}

OPERATOR(_narrow_backward, INTERNAL, "Tensor input, Dim dim, Dim start, Int size, Number value = 0",
         "The opposite of narrow: the rest is filled.", .flags = OP_TAKES_DEFERRED, .forward = fill_around_forward,
         .backward = fill_around_backward);

static Tensor *select_composite(Call *call) {
  Tensor seen = seen_by_script(ARG(0)), *input = &seen;
  int dim = cut_dim(input, call->args[1].integer);
  int64_t index = call->args[2].integer, size = input->shape[dim];
  REQUIRE(index >= -size && index < size, "index %" PRId64 " is out of range for dimension %d of shape %s",
          index + (index >= 0), dim + 1, ints_text(shape_of(input)));
  return OP(squeeze, OP(narrow, ARG(0), dim, index, 1), dim);
}

OPERATOR(select, DDP_AS_METHOD, "Tensor input, Dim dim, Dim index", "A view of one position, without that dimension.",
         .flags = OP_TAKES_DEFERRED, .composite = select_composite, .split = split_decomposes);

static Tensor *split_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Ints lengths = ints_of(call->args[1]);
  Tensor **pieces = pool_allocate((size_t)lengths.count, sizeof(Tensor *));
  for (int64_t i = 0, start = 0; i < lengths.count; start += lengths.at[i++]) {
    pieces[i] = slice_of(input, (int)call->args[2].integer, start, lengths.at[i]);
  }
  add_result(call, value_from_tensors((Tensors){pieces, lengths.count}));
  return NULL;
}

// The window that covers the parts, if they already lie one after another along `dim`; otherwise NULL.
static Tensor *rejoined(Tensors parts, int dim, Ints shape) {
  const Tensor *first = parts.at[0];
  for (int64_t i = 0, start = 0; i < parts.count; start += parts.at[i++]->shape[dim]) {
    const Tensor *part = parts.at[i];
    if (part->storage != first->storage || !part->numel || !ints_equal(strides_of(part), strides_of(first)) ||
        (char *)part->data - (char *)first->data != start * first->stride[dim] * dtype_size(first->dtype)) {
      return NULL;
    }
  }
  return tensor_window(first, shape, strides_of(first), 0);
}

static void split_backward(const Backward *back) {
  Ints lengths = ints_of(back->args[1]);
  const Form *form = item_form(back, 0, 0);
  int dim = (int)back->args[2].integer;
  Tensor **grads = pool_allocate((size_t)lengths.count, sizeof(Tensor *));
  for (int i = 0; i < lengths.count; i++) {
    int64_t sizes[MAX_DIMS];
    Ints shape = resized_shape(form_shape(form), dim, lengths.at[i], sizes);
    grads[i] = back->grads[i] ? back->grads[i] : broadcast_window(new_zeros(NO_INTS, form->dtype, form->device), shape);
  }
  Tensors parts = {grads, lengths.count};
  Tensor *whole = modes.grad_enabled ? NULL : rejoined(parts, dim, form_shape(form));
  GIVE(back, 0, whole ? whole : OP(cat, parts, dim));
}

static bool split_parts(Call *call) {
  if (split_along_dims(call)) {
    return true;
  }
  Tensor *input = ARG(0);
  Ints lengths = ints_of(call->args[1]);
  int64_t *own_lengths = pool_allocate((size_t)lengths.count, sizeof *own_lengths);
  for (int64_t i = 0, start = 0; i < lengths.count; start += lengths.at[i++]) {
    own_lengths[i] = partition_own_before(input->split.partition, start + lengths.at[i]) -
                     partition_own_before(input->split.partition, start);
  }
  call->args[1] = value_from_ints((Ints){own_lengths, lengths.count});
  run_on_shares(call, input->split);
  Tensor **parts = pool_allocate((size_t)lengths.count, sizeof(Tensor *));
  for (int64_t i = 0, start = 0; i < lengths.count; start += lengths.at[i++]) {
    Tensor *part = mark_split(call->results[0].tensors[i], split_of_slice(input->split, start, lengths.at[i]));
    parts[i] = rebalanced(part, input, start);
  }
  call->results[0].tensors = parts;
  return true;
}

OPERATOR(_split, INTERNAL, "Tensor input, Ints lengths, Dim dim", "Views of consecutive parts.",
         .flags = OP_VIEW | OP_TAKES_DEFERRED, .forward = split_forward, .backward = split_backward,
         .split = split_parts);

static Tensor *give_pieces(Call *call, Ints lengths, int dim) {
  Value results[DDP_MAX_RESULTS];
  OP_RESULTS(results, _split, call->args[0], lengths, dim);
  add_result(call, results[0]);
  return NULL;
}

static Ints even_lengths(int64_t size, int64_t length, int64_t count) {
  REQUIRE(count <= 1 << 24, "that would make %" PRId64 " tensors", count);
  int64_t *lengths = pool_allocate((size_t)count, sizeof *lengths);
  for (int64_t i = 0; i < count; i++) {
    lengths[i] = i < count - 1 ? length : size - i * length;
  }
  return (Ints){lengths, (int)count};
}

static Tensor *split_composite(Call *call) {
  Tensor seen = seen_by_script(ARG(0)), *input = &seen;
  Value asked = call->args[1];
  int dim = cut_dim(input, call->args[2].integer);
  int64_t size = input->shape[dim];
  if (asked.kind == DDP_INTEGERS) {
    int64_t left = size;
    for (int i = 0; i < asked.count && left >= 0; i++) {
      left = asked.integers[i] < 0 ? -1 : left - asked.integers[i];
    }
    REQUIRE(left == 0, "the sizes %s do not add up to dimension %d of shape %s", ints_text(ints_of(asked)), dim + 1,
            ints_text(shape_of(input)));
    return give_pieces(call, ints_of(asked), dim);
  }
  double number = asked.kind == DDP_NUMBER ? asked.number : asked.kind == DDP_INTEGER ? (double)asked.integer : -1;
  REQUIRE(number >= (size ? 1 : 0) && number < 0x1p62 && number == (double)(int64_t)number,
          "split_size must be a positive whole number, or a list of sizes");
  int64_t length = (int64_t)number;
  return give_pieces(call, even_lengths(size, length, size ? (size - 1) / length + 1 : 1), dim);
}

OPERATOR(split, DDP_AS_METHOD, "Tensor input, Any split_size, Dim dim = 1",
         "A list of views, each of this size or of the listed sizes.", .flags = OP_TAKES_DEFERRED,
         .composite = split_composite, .split = split_decomposes);

static Tensor *chunk_composite(Call *call) {
  Tensor seen = seen_by_script(ARG(0)), *input = &seen;
  int dim = cut_dim(input, call->args[2].integer);
  int64_t chunks = call->args[1].integer, size = input->shape[dim];
  REQUIRE(chunks > 0, "chunks must be at least 1, not %" PRId64, chunks);
  int64_t length = size ? (size - 1) / chunks + 1 : 0;
  return give_pieces(call, even_lengths(size, length, size ? (size - 1) / length + 1 : chunks), dim);
}

OPERATOR(chunk, DDP_AS_METHOD, "Tensor input, Int chunks, Dim dim = 1", "A list of at most this many equal views.",
         .flags = OP_TAKES_DEFERRED, .composite = chunk_composite, .split = split_decomposes);

// A start beyond either end is that end, as in a slice.
static int64_t clamped_start(int64_t start, int64_t size) {
  REQUIRE(start != 0, "a position is 0, but positions count from 1");
  start = start > 0 ? start - 1 : start + size;
  return start < 0 ? 0 : start > size ? size : start;
}

static Tensor *tensor_split_composite(Call *call) {
  Tensor seen = seen_by_script(ARG(0));
  int dim = cut_dim(&seen, call->args[2].integer);
  int64_t size = seen.shape[dim];
  Value asked = call->args[1];
  if (asked.kind == DDP_TENSOR) {
    Tensor *list = whole_of(asked.tensor);
    REQUIRE(list->dtype == DTYPE_INT64 && list->ndim <= 1,
            "indices_or_sections must be an int64 scalar or vector, not %s", tensor_text(list));
    list = as_contiguous(on_device(list, DEVICE_CPU));
    REQUIRE(list->numel <= 1 << 24, "that would make %" PRId64 " tensors", list->numel + 1);
    asked = list->ndim ? value_from_ints((Ints){list->data, (int)list->numel}) : value_from_number(read_number(list));
  }
  if (asked.kind != DDP_INTEGERS) {
    double count = asked.kind == DDP_NUMBER ? asked.number : -1;
    REQUIRE(count >= 1 && count <= 1 << 24 && count == (int)count,
            "indices_or_sections must be a number of parts, or a list of the positions at which parts start");
    int64_t *lengths = pool_allocate((size_t)count, sizeof *lengths);
    for (int i = 0; i < (int)count; i++) {
      lengths[i] = size / (int)count + (i < size % (int)count);
    }
    return give_pieces(call, (Ints){lengths, (int)count}, dim);
  }
  int64_t *lengths = pool_allocate((size_t)asked.count + 1, sizeof *lengths);
  for (int64_t i = 0, start = 0; i <= asked.count; start += lengths[i++]) {
    lengths[i] = (i < asked.count ? clamped_start(asked.integers[i], size) : size) - start;
    REQUIRE(lengths[i] >= 0, "the positions %s must not descend", ints_text(ints_of(asked)));
  }
  return give_pieces(call, (Ints){lengths, asked.count + 1}, dim);
}

OPERATOR(tensor_split, DDP_AS_METHOD, "Tensor input, Any indices_or_sections, Dim dim = 1",
         "A list of this many nearly equal views, or of views of which the later ones start at the listed positions.",
         .flags = OP_ANY_DEVICES, .composite = tensor_split_composite, .split = split_decomposes);

SHORTHAND_OPERATOR(expand_as, "Tensor input, Tensor other", "expand, to the other's shape.",
                   OP(expand, ARG(0), seen_shape(ARG(1))), .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED,
                   .split = split_decomposes);

static Tensor *unbind_composite(Call *call) {
  Tensor *input = ARG(0);
  REQUIRE(input->ndim > 0, "input is a scalar, and has no dimension to take apart");
  int dim = wrap_dim(call->args[1].integer, input->ndim);
  Tensor **slices = NULL;
  Value results[DDP_MAX_RESULTS] = {NIL};
  // One split has one gradient of the input's size, where each select would have its own.
  if (seen_by_script(input).shape[dim]) {
    OP_RESULTS(results, split, input, 1, dim);
    slices = pool_allocate((size_t)results[0].count, sizeof(Tensor *));
    for (int i = 0; i < results[0].count; i++) {
      slices[i] = OP(squeeze, results[0].tensors[i], dim);
    }
  }
  add_result(call, value_from_tensors((Tensors){slices, results[0].count}));
  return NULL;
}

OPERATOR(unbind, DDP_AS_METHOD, "Tensor input, Dim dim = 1", "The list of slices along a dimension, without it.",
         .flags = OP_TAKES_DEFERRED, .composite = unbind_composite, .split = split_decomposes);
