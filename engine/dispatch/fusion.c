#include "dispatch/fusion.h"

typedef struct Deferred {
  Deferral deferral;
  Recipe recipe;
} Deferred;

static void fill(const Deferral *deferral) { cpu_recipe_fill(&((const Deferred *)deferral)->recipe); }

static const Deferred *deferred_of(const Tensor *tensor) { return (const Deferred *)storage_deferral(tensor->storage); }

// Borrowed memory may be written by its owner, who knows nothing of readers.
static bool can_be_source(const Tensor *tensor) {
  return tensor->device == DEVICE_CPU && tensor->numel > 0 && tensor->storage->block &&
         (tensor->dtype == DTYPE_FLOAT32 || tensor->dtype == DTYPE_FLOAT64);
}

static bool are_alike(const Tensor *first, const Tensor *second) {
  return first->dtype == second->dtype && tensor_same_layout(first, second);
}

static void share_sources(Deferred *deferred, const Deferred *model) {
  for (int i = 0; i < model->deferral.source_count; i++) {
    deferral_add_source(&deferred->deferral, model->deferral.readings[i].source);
  }
}

// Starts from the recipe of `model`, if there is one.
static Deferred *defer(Tensor *result, const Deferred *model) {
  Deferred *deferred = deferral_new(result->storage, sizeof *deferred, fill);
  if (model) {
    deferred->recipe = model->recipe;
    share_sources(deferred, model);
  }
  deferred->recipe.values = result->array;
  return deferred;
}

static Array source(Deferred *deferred, Tensor *tensor) {
  deferral_add_source(&deferred->deferral, tensor->storage);
  return tensor->array;
}

bool defer_normalization(Tensor *result, Tensor *input, Tensor *mean, const Normalization *normalization) {
  if (!can_be_source(input) || !can_be_source(mean)) {
    return false;
  }
  Tensor *slope = tensor_empty_like(mean, mean->dtype), *offset = tensor_empty_like(mean, mean->dtype);
  cpu_normalization_terms(&slope->array, &offset->array, normalization);
  Deferred *deferred = defer(result, NULL);
  deferral_add_source(&deferred->deferral, input->storage);
  deferred->recipe.input = *normalization->input;
  deferred->recipe.center = source(deferred, mean);
  deferred->recipe.slope = source(deferred, slope);
  deferred->recipe.offset = source(deferred, offset);
  return true;
}

bool defer_unpicking(Tensor *result, Tensor *taps, Tensor *pooled, const Window *window) {
  if (!can_be_source(pooled)) {
    return false;
  }
  Deferred *deferred = defer(result, NULL);
  deferred->recipe.pooled = source(deferred, pooled);
  deferred->recipe.taps = source(deferred, taps);
  deferred->recipe.window = *window;
  return true;
}

// NULL unless `tensor` is a deferred activation.
static const Deferred *activation_of(const Tensor *tensor) {
  const Deferred *deferred = deferred_of(tensor);
  return deferred && !deferred->recipe.taps.data ? deferred : NULL;
}

static bool defer_sum(Tensor *result, const Tensor *normalized, Tensor *addend) {
  const Deferred *model = activation_of(normalized);
  if (!model || model->recipe.rectifies || model->recipe.addend.data || !can_be_source(addend) ||
      addend->storage == normalized->storage) {
    return false;
  }
  storage_fill(addend->storage);
  Deferred *deferred = defer(result, model);
  deferred->recipe.addend = source(deferred, addend);
  return true;
}

static bool defer_relu(Tensor *result, const Tensor *input) {
  const Deferred *model = activation_of(input);
  if (model) {
    defer(result, model)->recipe.rectifies = true;
  }
  return model != NULL;
}

// Where relu's result is not positive, its input is not either, so the gate needs only the terms of the norm.
static bool defer_relu_slope(Tensor *result, const Tensor *grad, const Tensor *rectified) {
  const Deferred *model = deferred_of(grad), *gate = activation_of(rectified);
  if (!model || model->recipe.input.data || !gate || gate->recipe.addend.data) {
    return false;
  }
  Deferred *deferred = defer(result, model);
  share_sources(deferred, gate);
  deferred->recipe.input = gate->recipe.input;
  deferred->recipe.center = gate->recipe.center;
  deferred->recipe.slope = gate->recipe.slope;
  deferred->recipe.offset = gate->recipe.offset;
  return true;
}

bool defer_pointwise(Formula formula, Tensor *result, Tensors inputs) {
  Tensor *first = inputs.at[0], *last = inputs.at[inputs.count - 1];
  if ((!first->storage->pending && !last->storage->pending) || !are_alike(result, first) || !are_alike(result, last)) {
    return false;
  }
  switch (formula) {
  case FORMULA_add:
    return defer_sum(result, first, last) || defer_sum(result, last, first);
  case FORMULA_relu:
    return defer_relu(result, first);
  case FORMULA_relu_slope:
    return defer_relu_slope(result, first, last);
  default:
    return false;
  }
}

const Recipe *recipe_for_maxima(Tensor *images) {
  const Deferred *deferred = activation_of(images);
  if (deferred && !deferred->recipe.addend.data && tensor_is_channels_last(images)) {
    return &deferred->recipe;
  }
  storage_fill(images->storage);
  return NULL;
}

const Recipe *recipe_for_normalization_gradient(Tensor *grad, const Tensor *input) {
  const Deferred *deferred = deferred_of(grad);
  if (deferred && deferred->recipe.taps.data && are_alike(grad, input) && cpu_recipe_is_quick(&deferred->recipe)) {
    return &deferred->recipe;
  }
  storage_fill(grad->storage);
  return NULL;
}
