#include "dispatch/fusion_patterns.h"

#include "backend/devices.h"
#include "core/profile.h"
#include "dispatch/fusion_profile.h"

enum { INPUT, CENTER, SCALE, OFFSET };

// The expressions that a match has taken in, for the profiler.
typedef struct Match {
  FusedValues fused;
  int count;
  const Expression *expressions[4];
} Match;

static bool is_formula(const Expression *expression, Formula formula) {
  return expression && expression->kind == EXPRESSION_FORMULA && expression->formula == formula;
}

// Whether an operand lies in memory as the result does.
static bool is_alike(const Expression *expression, int position) {
  const Operand *operand = &expression->operands[position];
  Access shifted = expression->result;
  shifted.offset = operand->access.offset;
  return operand_source(expression, position) && operand->dtype == expression->dtype &&
         access_equal(&operand->access, &shifted);
}

// The operand's expression, if all of it is read in the order of memory.
static const Expression *operand_expression(const Expression *expression, int position) {
  const Expression *operand =
      is_alike(expression, position) ? expression_of(operand_source(expression, position)) : NULL;
  return operand && operand->numel == expression->numel && operand->dtype == expression->dtype ? operand : NULL;
}

static Array with_data(Array array, const Expression *expression, int position) {
  const Operand *operand = &expression->operands[position];
  array.data = access_data(operand_source(expression, position), operand->dtype, &operand->access);
  return array;
}

static bool match_normalization(Match *match, const Expression *expression) {
  if (!is_formula(expression, FORMULA_normalize)) {
    return false;
  }
  int64_t channels = 1, inner = expression->numel;
  for (int d = 0; d < expression->ndim; d++) {
    if (expression->operands[CENTER].access.stride[d] != 0) {
      channels = expression->shape[d];
      inner = expression->result.stride[d];
    }
  }
  Array vector = {NULL, expression->arithmetic, 1, {channels}, {1}};
  Array values = {NULL,
                  expression->dtype,
                  3,
                  {expression->numel / channels / inner, channels, inner},
                  {channels * inner, inner, 1}};
  match->fused.values = values;
  match->fused.input = with_data(values, expression, INPUT);
  match->fused.center = with_data(vector, expression, CENTER);
  match->fused.scale = with_data(vector, expression, SCALE);
  match->fused.offset = with_data(vector, expression, OFFSET);
  match->expressions[match->count++] = expression;
  return true;
}

static bool match_sum(Match *match, const Expression *expression) {
  for (int side = 0; side < 2 && is_formula(expression, FORMULA_add); side++) {
    if (is_alike(expression, !side) && !expression_of(operand_source(expression, !side)) &&
        match_normalization(match, operand_expression(expression, side))) {
      match->fused.addend = with_data(match->fused.values, expression, !side);
      match->expressions[match->count++] = expression;
      return true;
    }
  }
  return false;
}

static bool match_activation(Match *match, const Expression *expression) {
  match->fused.has_relu = is_formula(expression, FORMULA_relu);
  const Expression *inner = match->fused.has_relu ? operand_expression(expression, 0) : expression;
  if (!match_normalization(match, inner) && !match_sum(match, inner)) {
    return false;
  }
  match->expressions[match->count] = expression;
  match->count += match->fused.has_relu;
  return true;
}

// Pooling kernels read an activation that has no addend, and whose channels are those of their channels-last images.
static bool match_images(Match *match, const Expression *expression, const Array *images) {
  if (!match_activation(match, expression) || match->fused.addend.data || match->fused.input.shape[2] != 1 ||
      match->fused.input.shape[1] != images->shape[1]) {
    return false;
  }
  match->fused.values = *images;
  return true;
}

// Where relu's result is not positive, its input is not either, so the gate needs only the terms of the norm.
static bool match_unpooling(Match *match, const Expression *expression) {
  bool is_gated = is_formula(expression, FORMULA_relu_backward);
  const Expression *inner = is_gated ? operand_expression(expression, 0) : expression;
  const Unpooling *unpooling = (const Unpooling *)inner;
  if (!inner || inner->kind != EXPRESSION_UNPOOLING ||
      (is_gated && !match_images(match, operand_expression(expression, 1), &unpooling->images))) {
    return false;
  }
  match->fused.values = unpooling->images;
  match->fused.pooled = with_data(unpooling->pooled, inner, 0);
  match->fused.indices = with_data(unpooling->indices, inner, 1);
  match->fused.window = unpooling->window;
  match->expressions[0] = inner;
  match->expressions[1] = expression;
  match->count = 1 + is_gated;
  return true;
}

bool fill_by_pattern(Expression *expression) {
  Match match = {0};
  if (!match_activation(&match, expression) && !match_unpooling(&match, expression)) {
    return false;
  }
  if (profile_is_on()) {
    profile_fused_expressions(match.expressions, match.count);
  }
  Storage *target = expression->deferral.target, *memory = storage_new(target->device, target->bytes);
  match.fused.values.data = memory->data;
  backend_for(target->device)->fusion->materialize(&match.fused);
  deferral_settle(&expression->deferral, memory);
  return true;
}

// NULL unless the tensor is all of a deferred storage, as channels-last images.
static const Expression *expression_of_images(const Tensor *tensor) {
  const Expression *expression = expression_of(tensor->storage);
  return expression && expression->numel == tensor->numel && expression->dtype == tensor->dtype &&
                 tensor_is_channels_last(tensor)
             ? expression
             : NULL;
}

const FusedValues *fused_input_of_max_pool(Tensor *images) {
  const Expression *expression = expression_of_images(images);
  Match *match = expression ? pool_allocate(1, sizeof *match) : NULL;
  if (match && match_images(match, expression, &images->array)) {
    return &match->fused;
  }
  storage_fill(images->storage);
  return NULL;
}

const struct RowGenerator *fused_grad_of_batch_norm(Tensor *grad, const Tensor *input) {
  const Expression *expression = expression_of_images(grad);
  Match *match = expression ? pool_allocate(1, sizeof *match) : NULL;
  bool is_fusible = match && grad->dtype == input->dtype && tensor_same_layout(grad, input) &&
                    match_unpooling(match, expression) &&
                    ints_equal(shape_of(grad), (Ints){match->fused.values.shape, 4});
  const struct RowGenerator *generator =
      is_fusible ? backend_for(grad->device)->fusion->grad_generator(&match->fused) : NULL;
  if (!generator) {
    storage_fill(grad->storage);
  }
  return generator;
}
