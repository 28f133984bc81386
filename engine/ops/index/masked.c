// x[mask], and assignment to it. The mask is a list of bools along one dimension.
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

// Moves the masked slices of `whole` to `selected`, or with `assigns` the other way.
static void move_selected(Tensor *whole, Tensor *selected, int dim, Tensor *mask, bool assigns) {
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
      backend->scatter(&selected->array, &part->array, &places->array, dim, false);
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
