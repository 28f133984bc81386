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

// The same for a block of a mask on any device. The n-th true element is where the running count first reaches n.
static Tensor *true_in_block(Tensor *flags) {
  if (flags->device == DEVICE_CPU) {
    Tensor *list = new_positions(flags->numel + 1);
    return block_of(list, 0, 0, list_true(list->data, flags));
  }
  Tensor *running = OP(cumsum, flags, 0);
  double count = read_number(block_of(running, 0, flags->numel - 1, 1));
  return OP(searchsorted, running, OP(arange, 1, count, 1, DTYPE_INT64, flags->device));
}

// A GPU's scatter sorts its indices, so there each true element fetches its value. `count` holds how many came before
// the block, and is advanced past it.
static void fetch_into_block(Tensor *part, Tensor *selected, int dim, Tensor *flags, Tensor *count) {
  Tensor *places = OP(cumsum, flags, 0), *values = tensor_empty(shape_of(part), part->dtype, part->device);
  run_map(FORMULA_add, DTYPE_INT64, places, TENSORS(places, count));
  run_copy(count, block_of(places, 0, flags->numel - 1, 1));
  backend_for(part->device)->gather(&values->array, &selected->array, &expand_positions(places, part, dim)->array, dim);
  run_map(FORMULA_where, dtype_for_arithmetic(part->dtype), part,
          TENSORS(expand_positions(flags, part, dim), values, part));
}

// Moves the masked slices of `whole` to `selected`, or with `assigns` the other way.
static void move_selected(Tensor *whole, Tensor *selected, int dim, Tensor *mask, bool assigns) {
  Tensor *fetched = assigns && whole->device != DEVICE_CPU ? new_zeros(INTS(1), DTYPE_INT64, whole->device) : NULL;
  int64_t length = block_length(mask->numel), done = 0;
  for (int64_t first = 0; first < mask->numel && selected->numel; first += length) {
    size_t mark = pool_mark();
    Tensor *part = block_of(whole, dim, first, length), *flags = block_of(mask, 0, first, length);
    if (fetched) {
      fetch_into_block(part, selected, dim, flags, fetched);
    } else {
      Tensor *positions = expand_positions(true_in_block(flags), part, dim);
      Tensor *packed = block_of(selected, dim, done, positions->shape[dim]);
      if (assigns) {
        run_scatter(part, dim, positions, packed, SCATTER_ASSIGN);
      } else if (packed->numel) {
        backend_for(whole->device)->gather(&packed->array, &part->array, &positions->array, dim);
      }
      done += packed->shape[dim];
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
  for (int64_t first = 0, done = 0, length = block_length(mask->numel); done < total && first < mask->numel;
       first += length) {
    size_t mark = pool_mark();
    Tensor *found = true_in_block(block_of(mask, 0, first, length));
    run_map(FORMULA_add, DTYPE_INT64, block_of(result, 0, done, found->numel), TENSORS(found, tensor_integer(first)));
    done += found->numel;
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

// Each true element fetches its value, so the host need not wait for their count.
static Tensor *scatter_on_gpu(Tensor *input, Tensor *mask, Tensor *source) {
  require_each(OP(le, OP(sum, mask), source->numel), NULL, "the mask is true at more elements than source has");
  source = source->numel ? source : OP(cat, TENSORS(source, new_zeros(INTS(1), source->dtype, source->device)), 0);
  return OP(where, mask, OP(index_select, source, 0, OP(clamp, OP(cumsum, mask, 0), 1, source->numel)), input);
}

static Tensor *scatter_composite(Call *call) {
  int64_t sizes[MAX_DIMS];
  Ints shape = masked_shape(call, sizes);
  require_dtype(ARG(2), ARG(0)->dtype, "source");
  // An ordinary input would have to be gathered after the ranks had written their rows.
  Tensor *input = is_split(ARG(1)) && !is_split(ARG(0)) ? OP(where, ARG(1), ARG(0), ARG(0)) : ARG(0);
  Tensor *mask = flat_as(ARG(1), shape), *source = OP(flatten, ARG(2));
  bool is_local = !is_split(input) && !is_split(mask) && !is_split(source);
  if (mask->device != DEVICE_CPU && is_local) {
    return OP(reshape, scatter_on_gpu(flat_as(input, shape), mask, source), shape);
  }
  int64_t count = (int64_t)read_number(OP(sum, mask)), available = seen_shape(source).at[0];
  REQUIRE(count <= available, "the mask is true at %" PRId64 " elements, but source has only %" PRId64, count,
          available);
  source = count == available ? source : OP(narrow, source, 0, 0, count);
  return OP(reshape, OP(_masked_scatter, flat_as(input, shape), 0, mask, source), shape);
}

OPERATOR(masked_scatter, DDP_AS_METHOD, "Tensor input, Tensor mask, Tensor source",
         "A copy with the first elements of source, in order, where the mask is true.",
         .flags = OP_AUTOCAST_WIDEST | OP_HAS_IN_PLACE_FORM, .composite = scatter_composite, .split = split_decomposes);
