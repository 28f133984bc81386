// Operators that build a larger tensor from parts.
#include <inttypes.h>

#include "core/allocator.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"
#include "dispatch/placement/rules.h"

// As in PyTorch, a tensor of shape {0} joins any others.
static bool is_placeholder(Ints shape, int ndim) { return ndim != 1 && shape.count == 1 && shape.at[0] == 0; }

static const Tensor *first_real_part(Tensors parts) {
  REQUIRE(parts.count > 0, "the list of tensors is empty");
  for (int i = 0; i < parts.count; i++) {
    if (!is_placeholder(shape_of(parts.at[i]), 0)) {
      return parts.at[i];
    }
  }
  return parts.at[0];
}

// Does the work if the parts are laid out as the result is, in rows that are worth a copy each, and enough to share
// between threads.
static bool join_rows(Tensor *result, Tensors parts, int dim, bool (*is_laid_out)(const Tensor *)) {
  enum { LEAST_ROWS = 32, LEAST_MEAN_BYTES = 64 };
  const Backend *backend = backend_for(result->device);
  int64_t size = dtype_size(result->dtype), width = result->shape[dim] * result->stride[dim];
  if (!backend->join_rows || result->numel < LEAST_ROWS * width ||
      width * size < (int64_t)LEAST_MEAN_BYTES * parts.count) {
    return false;
  }
  const void **starts = pool_allocate((size_t)parts.count, sizeof *starts);
  int64_t *widths = pool_allocate((size_t)parts.count, sizeof *widths);
  for (int i = 0; i < parts.count; i++) {
    const Tensor *part = parts.at[i];
    if (!part->numel || part->dtype != result->dtype || part->device != result->device || !is_laid_out(part) ||
        storage_lacks_memory(part->storage)) {
      return false;
    }
    starts[i] = part->data;
    widths[i] = part->shape[dim] * result->stride[dim] * size;
  }
  backend->join_rows(result->data, starts, widths, parts.count, result->numel / width);
  return true;
}

// Where the engine put no part's channels last, the layout is PyTorch's.
static bool joins_channels_last(Tensors parts, const Tensor *model) {
  if (!tensor_is_channels_last(model) || tensor_is_contiguous(model)) {
    return false;
  }
  bool by_engine = false, by_script = true;
  for (int i = 0; i < parts.count; i++) {
    by_engine |= parts.at[i]->storage->channels_last.channels != 0;
    by_script &= script_put_channels_last(parts.at[i]);
  }
  return by_engine || by_script;
}

static Tensor *cat_forward(Call *call) {
  Tensors parts = tensors_of(call->args[0]);
  const Tensor *model = first_real_part(parts);
  REQUIRE(model->ndim > 0, "scalars cannot be joined; use stack");
  int dim = wrap_dim(call->args[1].integer, model->ndim);
  int64_t sizes[MAX_DIMS], total = 0;
  DType dtype = model->dtype;
  for (int i = 0; i < parts.count; i++) {
    const Tensor *part = parts.at[i];
    dtype = dtype_promote(dtype, part->dtype);
    if (!is_placeholder(shape_of(part), model->ndim)) {
      REQUIRE(ints_equal(resized_shape(shape_of(part), dim, model->shape[dim], sizes), shape_of(model)),
              "tensor %d has shape %s, which may differ from %s only in dimension %d", i + 1, ints_text(shape_of(part)),
              ints_text(shape_of(model)), dim + 1);
      total = shape_numel(INTS(total + part->shape[dim]));
    }
  }
  Ints shape = resized_shape(shape_of(model), dim, total, sizes);
  bool keeps_layout = joins_channels_last(parts, model);
  Tensor *result = (keeps_layout ? tensor_empty_channels_last : tensor_empty)(shape, dtype, call->device);
  if (join_rows(result, parts, dim, keeps_layout ? tensor_is_channels_last : tensor_is_contiguous)) {
    return result;
  }
  for (int64_t i = 0, start = 0; i < parts.count; i++) {
    Tensor *part = parts.at[i];
    if (part->numel) {
      run_copy(tensor_window(result, shape_of(part), strides_of(result), start * result->stride[dim]), part);
      start += part->shape[dim];
    }
  }
  return result;
}

static void cat_backward(const Backward *back) {
  int dim = wrap_dim(back->args[1].integer, back->grad->ndim);
  int64_t start = 0;
  for (int i = 0; i < back->args[0].count; i++) {
    Ints shape = form_shape(item_form(back, 0, i));
    if (is_placeholder(shape, back->grad->ndim)) {
      give_item(back, 0, i, new_zeros(shape, back->grad->dtype, back->grad->device));
    } else {
      give_item(back, 0, i, needs_item(back, 0, i) ? OP(narrow, back->grad, dim, start, shape.at[dim]) : NULL);
      start += shape.at[dim];
    }
  }
}

static const Tensor *first_split_part(Tensors parts) {
  int i = 0;
  while (!is_split(parts.at[i])) {
    i++;
  }
  return parts.at[i];
}

// Unlike the operands of arithmetic, parts do not broadcast.
static bool parts_fit(Tensors parts, const Tensor *model, bool may_differ) {
  Split split = model->split;
  for (int i = 0; i < parts.count; i++) {
    const Tensor *part = parts.at[i];
    if (part->ndim != model->ndim || (!may_differ && whole_size(part, split.dim) == 1 && split.partition->size != 1 &&
                                      part->sources != FROM_OWN_ROWS)) {
      return false;
    }
  }
  return true;
}

static bool split_cat(Call *call) {
  Tensors given = tensors_of(call->args[0]);
  const Tensor *model = first_split_part(given);
  Tensor **parts = pool_allocate((size_t)given.count, sizeof(Tensor *));
  int count = 0;
  for (int i = 0; i < given.count; i++) {
    bool is_needless = !is_split(given.at[i]) && is_placeholder(shape_of(given.at[i]), model->ndim) &&
                       dtype_promote(given.at[i]->dtype, model->dtype) == model->dtype;
    parts[count] = given.at[i];
    count += !is_needless;
  }
  Split split = model->split;
  bool joins_batches = wrap_dim(call->args[1].integer, model->ndim) == split.dim;
  if (!parts_fit((Tensors){parts, count}, model, joins_batches)) {
    return false;
  }
  PartitionBuilder builder = {.rank = split.partition->rank};
  for (int i = 0; i < count; i++) {
    Split own = split;
    if (joins_batches && !is_own_share(parts[i], split)) {
      bool is_alike = is_split(parts[i]) && parts[i]->split.dim == split.dim;
      own.partition = is_alike ? parts[i]->split.partition : even_partition(whole_size(parts[i], split.dim));
    }
    if (joins_batches) {
      partition_add_range(&builder, own.partition, 0, own.partition->size);
    }
    parts[i] = aligned_operand(parts[i], own);
  }
  call->args[0] = value_from_tensors((Tensors){parts, count});
  run_on_shares(call, split);
  return mark_results(call, joins_batches ? (Split){partition_finish(&builder, 1), split.dim} : split);
}

OPERATOR(cat, DDP_AS_FUNCTION, "Tensors tensors, Dim dim = 1", "Joins tensors along a dimension that they have.",
         .flags = OP_TAKES_DEFERRED, .forward = cat_forward, .backward = cat_backward, .split = split_cat);

static Tensor *stack_composite(Call *call) {
  Tensors parts = tensors_of(call->args[0]);
  Tensor **raised = pool_allocate((size_t)parts.count, sizeof(Tensor *));
  for (int i = 0; i < parts.count; i++) {
    REQUIRE(ints_equal(shape_of(parts.at[i]), shape_of(parts.at[0])), "tensor %d has shape %s, but the first has %s",
            i + 1, ints_text(shape_of(parts.at[i])), ints_text(shape_of(parts.at[0])));
    raised[i] = OP(unsqueeze, parts.at[i], call->args[1]);
  }
  return OP(cat, ((Tensors){raised, parts.count}), call->args[1]);
}

static bool split_stack(Call *call) {
  const Tensor *model = first_split_part(tensors_of(call->args[0]));
  Split split = model->split;
  if (!parts_fit(tensors_of(call->args[0]), model, false)) {
    return false;
  }
  align_argument(call, 0, split);
  run_on_shares(call, split);
  split.dim += wrap_dim(call->args[1].integer, model->ndim + 1) <= split.dim;
  return mark_results(call, split);
}

OPERATOR(stack, DDP_AS_FUNCTION, "Tensors tensors, Dim dim = 1", "Joins tensors of one shape along a new dimension.",
         .flags = OP_TAKES_DEFERRED, .composite = stack_composite, .split = split_stack);

// A result that grows one dimension at a time could fill the memory before it is found to be too large.
static void require_room(Ints shape, const Tensor *like) {
  allocator_require_room(like->device, shape_numel(shape) * dtype_size(like->dtype));
}

static Tensor *repeat_dim(Tensor *input, int dim, int64_t times) {
  Ints shape = shape_of(input);
  int64_t outer = reduced_count(shape, (1U << dim) - 1), inner = reduced_count(shape, ~0U << dim), sizes[MAX_DIMS];
  Tensor *copies = OP(expand, OP(reshape, input, INTS(outer, 1, inner)), INTS(outer, times, inner));
  return OP(_reshape_copy, copies, resized_shape(shape, dim, shape_numel(INTS(times, shape.at[dim])), sizes));
}

static Tensor *tile_composite(Call *call) {
  Tensor *input = call->args[0].tensor, *result = input;
  Ints times = ints_of(call->args[1]);
  shape_numel(times);
  while (result->ndim < times.count) {
    result = OP(unsqueeze, result, 0);
  }
  int64_t shape[MAX_DIMS];
  for (int d = 0; d < result->ndim; d++) {
    int i = d + times.count - result->ndim;
    shape[d] = shape_numel(INTS(i < 0 ? 1 : times.at[i], result->shape[d]));
  }
  require_room((Ints){shape, result->ndim}, input);
  bool copied = false;
  for (int i = times.count - 1; i >= 0; i--) {
    if (times.at[i] != 1) {
      result = repeat_dim(result, result->ndim - times.count + i, times.at[i]);
      copied = true;
    }
  }
  return copied ? result : OP(_contiguous, result);
}

static bool split_tile(Call *call) {
  Split split = ARG(0)->split;
  Ints times = ints_of(call->args[1]);
  run_on_shares(call, split);
  int from_end = ARG(0)->ndim - split.dim;
  int64_t size =
      shape_numel(INTS(split.partition->size, from_end <= times.count ? times.at[times.count - from_end] : 1));
  return mark_results(call,
                      (Split){partition_scaled(split.partition, 1, 1, size), call->results[0].tensor->ndim - from_end});
}

OPERATOR(tile, DDP_AS_METHOD, "Tensor input, Shape... dims", "Repeats the tensor this many times along each dimension.",
         .composite = tile_composite, .split = split_tile);

static Tensor *rolled(Tensor *input, int64_t shift, int64_t given_dim) {
  int dim = wrap_dim(given_dim, input->ndim);
  int64_t size = input->ndim ? input->shape[dim] : 0;
  int64_t moved = size ? (shift % size + size) % size : 0;
  if (moved == 0) {
    return OP(clone, input);
  }
  Tensor *last = OP(narrow, input, dim, size - moved, moved), *first = OP(narrow, input, dim, 0, size - moved);
  return OP(cat, TENSORS(last, first), dim);
}

static Tensor *roll_forward(Call *call) {
  Tensor *result = ARG(0);
  Ints shifts = ints_of(call->args[1]), dims = ints_of(call->args[2]);
  REQUIRE(shifts.count == (dims.count ? dims.count : 1), "shifts is %s, but must hold one shift for each of dims",
          ints_text(shifts));
  for (int i = 0; i < dims.count; i++) {
    result = rolled(result, shifts.at[i], dims.at[i]);
  }
  return dims.count ? result
                    : tensor_alias(OP(reshape, rolled(OP(flatten, result), shifts.at[0], 0), shape_of(result)));
}

static void roll_backward(const Backward *back) {
  Ints shifts = ints_of(back->args[1]);
  int64_t *opposites = pool_allocate((size_t)shifts.count, sizeof *opposites);
  for (int i = 0; i < shifts.count; i++) {
    opposites[i] = -shifts.at[i];
  }
  GIVE(back, 0, OP(roll, back->grad, ((Ints){opposites, shifts.count}), back->args[2]));
}

OPERATOR(roll, DDP_AS_METHOD, "Tensor input, Ints shifts, Dims? dims",
         "Moves elements along dimensions; those that leave at the end come in at the start.", .forward = roll_forward,
         .backward = roll_backward, .split = split_along_dims);
