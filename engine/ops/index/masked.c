// Reading and writing where a mask is true. The primitives take a list of bools along one dimension.
#include <inttypes.h>

#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"
#include "ops/index/indexing.h"
#include "ops/index/positions.h"
#include "ops/index/split_indexing.h"

enum { INPUT, DIM, MASK, SOURCE };

static Tensor *mask_beside_input(const Call *call) {
  const Tensor *input = call->args[INPUT].tensor;
  Tensor *mask = call->args[MASK].tensor;
  REQUIRE(mask->device == input->device || mask->device == DEVICE_CPU,
          "input is on %s, but the mask is on %s; move one of them with :to(device)", device_name(input->device),
          device_name(mask->device));
  return on_device(mask, input->device);
}

static Ints selected_shape(const Call *call, int64_t *sizes) {
  int64_t count = (int64_t)read_number(OP(sum, call->args[MASK]));
  return resized_shape(shape_of(call->args[INPUT].tensor), (int)call->args[DIM].integer, count, sizes);
}

// A copy, since scripts often reuse a mask's memory before backward.
static void save_mask(Call *call, Tensor *mask) { save(call, 0, call->recording ? OP(clone, mask) : NULL); }

// Each true element's place among all that are true, from 1; the others get 0, which the kernels skip. `count` holds
// how many came before the block, and is advanced past it.
static Tensor *places_in_block(Tensor *block, Tensor *count) {
  Tensor *places = OP(cumsum, block, 0);
  run_map(FORMULA_add, DTYPE_INT64, places, TENSORS(places, count));
  run_copy(count, block_of(places, 0, block->numel - 1, 1));
  run_map(FORMULA_mul, DTYPE_INT64, places, TENSORS(places, block));
  return places;
}

// Lists the positions of a mask on the host that are true. Nothing branches, so it may write one more than it returns.
static int64_t list_true(int64_t *restrict positions, const Tensor *mask) {
  const uint8_t *flags = mask->data;
  int64_t count = 0;
  for (int64_t i = 0, size = mask->numel, stride = mask->stride[0]; i < size; i++) {
    positions[count] = i + 1;
    count += flags[i * stride] != 0;
  }
  return count;
}

// The host knows at once how many each block selects, and so moves only those.
static void move_selected_on_host(Tensor *whole, Tensor *selected, int dim, Tensor *mask, bool assigns) {
  int64_t length = block_length(mask->numel), done = 0;
  Tensor *list = new_positions((length < mask->numel ? length : mask->numel) + 1);
  for (int64_t first = 0; first < mask->numel && selected->numel; first += length) {
    size_t mark = pool_mark();
    int64_t count = list_true(list->data, block_of(mask, 0, first, length));
    Tensor *part = block_of(whole, dim, first, length), *packed = block_of(selected, dim, done, count);
    Tensor *positions = expand_positions(block_of(list, 0, 0, count), part, dim);
    if (assigns) {
      run_scatter(part, dim, positions, packed, SCATTER_ASSIGN);
    } else if (count > 0) {
      backend_for(DEVICE_CPU)->gather(&packed->array, &part->array, &positions->array, dim);
    }
    done += count;
    pool_drain(mark);
  }
}

// Moves the masked slices of `whole` to `selected`, or with `assigns` the other way.
static void move_selected(Tensor *whole, Tensor *selected, int dim, Tensor *mask, bool assigns) {
  if (whole->device == DEVICE_CPU) {
    move_selected_on_host(whole, selected, dim, mask, assigns);
    return;
  }
  const Backend *backend = backend_for(whole->device);
  Tensor *count = new_zeros(INTS(1), DTYPE_INT64, whole->device);
  int64_t length = block_length(mask->numel);
  for (int64_t first = 0; first < mask->numel && selected->numel; first += length) {
    size_t mark = pool_mark();
    Tensor *part = block_of(whole, dim, first, length), *flags = block_of(mask, 0, first, length);
    Tensor *places = expand_positions(places_in_block(flags, count), part, dim);
    if (assigns) {
      Tensor *values = new_zeros(shape_of(part), part->dtype, part->device);
      backend->gather(&values->array, &selected->array, &places->array, dim);
      run_map(FORMULA_where, dtype_for_arithmetic(part->dtype), part,
              TENSORS(expand_positions(flags, part, dim), values, part));
    } else {
      backend->scatter(&selected->array, &part->array, &places->array, dim, SCATTER_ASSIGN);
    }
    pool_drain(mark);
  }
}

static Tensor *masked_select_forward(Call *call) {
  Tensor *input = call->args[INPUT].tensor, *mask = mask_beside_input(call);
  int64_t sizes[MAX_DIMS];
  Tensor *result = tensor_empty(selected_shape(call, sizes), input->dtype, input->device);
  move_selected(input, result, (int)call->args[DIM].integer, mask, false);
  save_mask(call, mask);
  return result;
}

static void masked_select_backward(const Backward *back) {
  Tensor *zeros = broadcast_window(new_zeros(NO_INTS, back->grad->dtype, back->grad->device), input_shape(back, INPUT));
  GIVE(back, INPUT, OP(_masked_scatter, zeros, back->args[DIM], saved(back, 0), back->grad));
}

OPERATOR(_masked_select, INTERNAL, "Tensor input, Dim dim, Tensor mask",
         "The slices of a dimension at which the mask is true.", .flags = OP_ANY_DEVICES,
         .forward = masked_select_forward, .backward = masked_select_backward, .split = split_masked_select);

static Tensor *masked_scatter_forward(Call *call) {
  Tensor *mask = mask_beside_input(call), *result = OP(_contiguous, call->args[INPUT]);
  int64_t sizes[MAX_DIMS];
  Tensor *source = OP(expand, OP(to, call->args[SOURCE], result), selected_shape(call, sizes));
  move_selected(result, source, (int)call->args[DIM].integer, mask, true);
  save_mask(call, mask);
  return result;
}

static void masked_scatter_backward(const Backward *back) {
  Tensor *grad = back->grad, *mask = saved(back, 0);
  GIVE(back, INPUT, OP(where, expand_positions(mask, grad, (int)back->args[DIM].integer), 0, grad));
  GIVE(back, SOURCE, OP(_masked_select, grad, back->args[DIM], mask));
}

OPERATOR(_masked_scatter, INTERNAL, "Tensor input, Dim dim, Tensor mask, Operand source",
         "A copy of input with source, broadcast, in the slices at which the mask is true.", .flags = OP_ANY_DEVICES,
         .forward = masked_scatter_forward, .backward = masked_scatter_backward, .split = split_masked_scatter);

static Tensor *true_positions_forward(Call *call) {
  Tensor *mask = ARG(0);
  int64_t total = (int64_t)read_number(OP(sum, mask));
  Tensor *result = block_of(tensor_empty(INTS(total + 1), DTYPE_INT64, call->device), 0, 0, total);
  if (call->device == DEVICE_CPU) {
    list_true(result->data, mask);
    return result;
  }
  Tensor *count = new_zeros(INTS(1), DTYPE_INT64, call->device);
  for (int64_t first = 0, length = block_length(mask->numel); first < mask->numel && result->numel; first += length) {
    size_t mark = pool_mark();
    Tensor *places = places_in_block(block_of(mask, 0, first, length), count);
    Tensor *positions = OP(arange, first + 1, first + places->numel, 1, DTYPE_INT64, call->device);
    backend_for(call->device)->scatter(&result->array, &positions->array, &places->array, 0, SCATTER_ASSIGN);
    pool_drain(mark);
  }
  return result;
}

OPERATOR(_true_positions, INTERNAL, "Tensor mask", "The positions at which a list of bools is true.",
         .forward = true_positions_forward, .split = split_true_positions);

// ---- Masks that broadcast against the input ----

static Ints masked_shape(const Call *call, int64_t *sizes) {
  Tensor input = seen_by_script(ARG(0)), mask = seen_by_script(ARG(1));
  require_dtype(&mask, DTYPE_BOOL, "mask");
  return broadcast_shape(TENSORS(&input, &mask), sizes);
}

static Tensor *flat_as(Tensor *tensor, Ints shape) { return OP(flatten, OP(expand, tensor, shape)); }

static Tensor *select_composite(Call *call) {
  int64_t sizes[MAX_DIMS];
  Ints shape = masked_shape(call, sizes);
  return OP(_masked_select, flat_as(ARG(0), shape), 0, flat_as(ARG(1), shape));
}

OPERATOR(masked_select, DDP_AS_METHOD, "Tensor input, Tensor mask",
         "The list of the elements at which the mask is true.", .composite = select_composite,
         .split = split_decomposes);

static Tensor *scatter_composite(Call *call) {
  int64_t sizes[MAX_DIMS];
  Ints shape = masked_shape(call, sizes);
  require_dtype(ARG(2), ARG(0)->dtype, "source");
  // An ordinary input would have to be gathered after the ranks had written their rows.
  Tensor *input = is_split(ARG(1)) && !is_split(ARG(0)) ? OP(where, ARG(1), ARG(0), ARG(0)) : ARG(0);
  Tensor *mask = flat_as(ARG(1), shape), *source = OP(flatten, ARG(2));
  int64_t count = (int64_t)read_number(OP(sum, mask)), available = seen_shape(source).at[0];
  REQUIRE(count <= available, "the mask is true at %" PRId64 " elements, but source has only %" PRId64, count,
          available);
  source = count == available ? source : OP(narrow, source, 0, 0, count);
  return OP(reshape, OP(_masked_scatter, flat_as(input, shape), 0, mask, source), shape);
}

OPERATOR(masked_scatter, DDP_AS_METHOD, "Tensor input, Tensor mask, Tensor source",
         "A copy with the first elements of source, in order, where the mask is true.",
         .flags = OP_AUTOCAST_WIDEST | OP_HAS_IN_PLACE_FORM, .composite = scatter_composite, .split = split_decomposes);
