#include "dispatch/fusion.h"

#include "core/profile.h"
#include "dispatch/fusion_costs.h"
#include "dispatch/fusion_passes.h"
#include "dispatch/fusion_patterns.h"
#include "dispatch/operator.h"

static bool is_enabled = true, is_suspended;
static int64_t least_elements_given; // For specs, or 0.

static const FusionKernels *kernels_for(Device device, int64_t numel) {
  const FusionKernels *kernels = backend_for(device)->fusion;
  return kernels && numel >= (least_elements_given ? least_elements_given : kernels->least_elements) ? kernels : NULL;
}

const FusionKernels *fusion_for(Device device, int64_t numel) {
  return is_enabled && !is_suspended ? kernels_for(device, numel) : NULL;
}

void fusion_suspend(bool suspends) { is_suspended = suspends; }

const FusionKernels *fusion_patterns_for(const Tensor *tensor, int64_t numel) {
  const FusionKernels *kernels = fusion_for(tensor->device, numel);
  bool has_dtype = tensor->dtype == DTYPE_FLOAT32 || tensor->dtype == DTYPE_FLOAT64 ||
                   (tensor->dtype == DTYPE_BFLOAT16 && tensor->shape[1] <= MOST_FUSED_BFLOAT16_CHANNELS);
  return kernels && kernels->materialize && has_dtype && can_be_source(tensor->storage) ? kernels : NULL;
}

DType fusion_arithmetic(Formula formula, DType arithmetic, Tensors inputs) {
  bool is_logic = formula == FORMULA_logical_and || formula == FORMULA_logical_or || formula == FORMULA_logical_xor ||
                  formula == FORMULA_logical_not;
  for (int i = 0; i < inputs.count; i++) {
    is_logic &= inputs.at[i]->dtype == DTYPE_BOOL;
  }
  return is_logic ? DTYPE_FLOAT32 : arithmetic;
}

static void fill(Deferral *deferral) {
  if (!fill_by_pattern((Expression *)deferral)) {
    expression_compute((Expression *)deferral);
  }
}

static void copy(Storage *copy, const Storage *source) {
  DType dtype = source->bytes % dtype_size(DTYPE_INT32) == 0 ? DTYPE_INT32 : DTYPE_UINT8;
  Array to = {copy->data, dtype, 1, {source->bytes / dtype_size(dtype)}, {1}}, from = to;
  from.data = source->data;
  backend_for(source->device)->map(&(Map){FORMULA_copy, DTYPE_INT64, &to, 1, {{.array = from}}});
}

static Expression *new_expression(Tensor *result, size_t size, Storage **former) {
  static const DeferralMethods methods = {fill, copy};
  Expression *expression = deferral_new(result->storage, size, &methods, former);
  expression->origin = profile_origin;
  expression->is_gradient = modes.placement == IGNORING_SPLITS;
  return expression;
}

// One that has been used is likely to be state, which would otherwise stay deferred for ever.
bool fusion_can_redefine(const Tensor *tensor, Tensors inputs) {
  const Expression *expression = expression_of(tensor->storage);
  Expression next = {.numel = tensor->numel, .arithmetic = expression->arithmetic};
  for (int i = 0; i < inputs.count; i++) {
    next.deferral.readings[i].source = inputs.at[i]->storage;
  }
  return modes.takes_deferred && fusion_for(tensor->device, tensor->numel) && expression->kind == EXPRESSION_FORMULA &&
         expression->computed_elements == 0 && expression->dtype == tensor->dtype &&
         expression->numel == tensor->numel && tensor_is_dense(tensor) && !graph_is_too_large(&next);
}

void fusion_defer_map(const Map *map, Tensor *result, Tensor *const *inputs) {
  Storage *former = NULL;
  Expression *expression = new_expression(result, sizeof *expression, &former);
  expression_set_formula(expression, map, result, inputs);
  for (int i = 0; i < map->input_count; i++) {
    if (inputs[i]) {
      deferral_set_source(&expression->deferral, i,
                          inputs[i]->storage == result->storage ? former : inputs[i]->storage);
    }
  }
  watch_held_memory(expression);
  // A call that runs out of memory is made again, so nothing may fail once a change in place has been made.
  if (!former) {
    limit_held_memory(expression);
  }
}

void fusion_run_map(const Map *map, Tensor *output, Tensor *const *inputs) {
  Expression expression = {.deferral.target = output->storage, .origin = profile_origin};
  expression_set_formula(&expression, map, output, inputs);
  for (int i = 0; i < map->input_count; i++) {
    expression.deferral.readings[i].source = inputs[i] ? inputs[i]->storage : NULL;
  }
  expression_compute(&expression);
}

// Whether reals go through a program depends on their number alone, and so no bit depends on what is deferred. The
// order matters to an extreme too: it decides between 0 and -0.
bool fusion_can_reduce(Reduction reduction, const Tensor *input, DType dtype) {
  bool is_real =
      dtype_is_real(dtype) && (reduction == REDUCE_SUM || reduction == REDUCE_MAX || reduction == REDUCE_MIN);
  bool is_count = reduction == REDUCE_SUM && input->dtype == DTYPE_BOOL && dtype == DTYPE_INT64;
  return (is_real || (is_count && expression_of(input->storage))) && kernels_for(input->device, input->numel);
}

void fusion_reduce(Reduction reduction, Tensor *output, Tensor *input, double scale) {
  Expression expression = {.deferral.target = output->storage, .origin = profile_origin};
  expression_set_reduction(&expression, reduction, output, input, scale);
  expression.deferral.readings[0].source = input->storage;
  expression_compute(&expression);
}

void fusion_defer_sum(Tensor *output, Tensor *input) {
  Expression *expression = new_expression(output, sizeof *expression, &(Storage *){NULL});
  expression_set_reduction(expression, REDUCE_SUM, output, input, 1);
  deferral_set_source(&expression->deferral, 0, input->storage);
  expression_await_sibling(expression);
}

Tensor *fusion_defer_unpooling(Tensor *pooled, Tensor *indices, Ints size, const Window *window) {
  Ints shape = INTS(pooled->shape[0], pooled->shape[1], size.at[0], size.at[1]);
  if (!fusion_patterns_for(pooled, shape_numel(shape))) {
    return NULL;
  }
  Tensor *images = tensor_channels_last_without_memory(shape, pooled->dtype, pooled->device);
  Unpooling *unpooling = (Unpooling *)new_expression(images, sizeof *unpooling, &(Storage *){NULL});
  Expression *expression = &unpooling->expression;
  expression->kind = EXPRESSION_UNPOOLING;
  expression->dtype = expression->arithmetic = images->dtype;
  expression->numel = images->numel;
  for (int i = 0; i < 2; i++) {
    const Tensor *source = i == 0 ? pooled : indices;
    int64_t offset = ((char *)source->data - (char *)source->storage->data) / dtype_size(source->dtype);
    expression->operands[i] = (Operand){source->dtype, {offset, {0}}, 0};
    deferral_set_source(&expression->deferral, i, source->storage);
  }
  unpooling->images = images->array;
  unpooling->pooled = pooled->array;
  unpooling->indices = indices->array;
  unpooling->window = *window;
  return images;
}

static Tensor *set_fusion_command(Call *call) {
  add_result(call, value_from_boolean(is_enabled));
  is_enabled = is_given(call->args[0]) ? call->args[0].integer : is_enabled;
  least_elements_given = is_given(call->args[1]) ? call->args[1].integer : least_elements_given;
  return NULL;
}

COMMAND(set_fusion, "Bool? enabled, Int? least_elements",
        "Returns whether fusion was on. Specs can defer smaller results than pay; 0 restores the device's limit.",
        set_fusion_command);
