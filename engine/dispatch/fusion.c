#include "dispatch/fusion.h"

#include "backend/devices.h"

typedef struct Deferred {
  Deferral deferral;
  const FusionKernels *kernels;
  FusedValues fused;
} Deferred;

static void fill(const Deferral *deferral) {
  const Deferred *deferred = (const Deferred *)deferral;
  deferred->kernels->materialize(&deferred->fused);
}

static const Deferred *deferred_of(const Tensor *tensor) { return (const Deferred *)storage_deferral(tensor->storage); }

// Borrowed memory may be written by its owner, who knows nothing of readers.
static bool can_be_source(const Tensor *tensor) {
  return tensor->numel > 0 && tensor->storage->block &&
         (tensor->dtype == DTYPE_FLOAT32 || tensor->dtype == DTYPE_FLOAT64) && backend_for(tensor->device)->fusion;
}

static bool are_alike(const Tensor *first, const Tensor *second) {
  return first->dtype == second->dtype && tensor_same_layout(first, second);
}

static void share_sources(Deferred *deferred, const Deferred *model) {
  for (int i = 0; i < model->deferral.source_count; i++) {
    deferral_add_source(&deferred->deferral, model->deferral.readings[i].source);
  }
}

// Starts from the fused values of `model`, if there is one.
static Deferred *defer(Tensor *result, const Deferred *model) {
  Deferred *deferred = deferral_new(result->storage, sizeof *deferred, fill);
  if (model) {
    deferred->fused = model->fused;
    share_sources(deferred, model);
  }
  deferred->kernels = backend_for(result->device)->fusion;
  deferred->fused.values = result->array;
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
  Tensor *scale = tensor_empty_like(mean, mean->dtype), *offset = tensor_empty_like(mean, mean->dtype);
  backend_for(input->device)->fusion->scale_and_offset(&scale->array, &offset->array, normalization);
  Deferred *deferred = defer(result, NULL);
  deferral_add_source(&deferred->deferral, input->storage);
  deferred->fused.input = *normalization->input;
  deferred->fused.center = source(deferred, mean);
  deferred->fused.scale = source(deferred, scale);
  deferred->fused.offset = source(deferred, offset);
  return true;
}

bool defer_max_pool_backward(Tensor *result, Tensor *indices, Tensor *pooled, const Window *window) {
  if (!can_be_source(pooled)) {
    return false;
  }
  Deferred *deferred = defer(result, NULL);
  deferred->fused.pooled = source(deferred, pooled);
  deferred->fused.indices = source(deferred, indices);
  deferred->fused.window = *window;
  return true;
}

// NULL unless `tensor` is a deferred activation.
static const Deferred *activation_of(const Tensor *tensor) {
  const Deferred *deferred = deferred_of(tensor);
  return deferred && !deferred->fused.indices.data ? deferred : NULL;
}

static bool defer_sum(Tensor *result, const Tensor *normalized, Tensor *addend) {
  const Deferred *model = activation_of(normalized);
  if (!model || model->fused.has_relu || model->fused.addend.data || !can_be_source(addend) ||
      addend->storage == normalized->storage) {
    return false;
  }
  storage_fill(addend->storage);
  Deferred *deferred = defer(result, model);
  deferred->fused.addend = source(deferred, addend);
  return true;
}

static bool defer_relu(Tensor *result, const Tensor *input) {
  const Deferred *model = activation_of(input);
  if (model) {
    defer(result, model)->fused.has_relu = true;
  }
  return model != NULL;
}

// Where relu's result is not positive, its input is not either, so the gate needs only the terms of the norm.
static bool defer_relu_backward(Tensor *result, const Tensor *grad, const Tensor *relu_result) {
  const Deferred *model = deferred_of(grad), *gate = activation_of(relu_result);
  if (!model || model->fused.input.data || !gate || gate->fused.addend.data) {
    return false;
  }
  Deferred *deferred = defer(result, model);
  share_sources(deferred, gate);
  deferred->fused.input = gate->fused.input;
  deferred->fused.center = gate->fused.center;
  deferred->fused.scale = gate->fused.scale;
  deferred->fused.offset = gate->fused.offset;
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
  case FORMULA_relu_backward:
    return defer_relu_backward(result, first, last);
  default:
    return false;
  }
}

const FusedValues *fused_input_of_max_pool(Tensor *images) {
  const Deferred *deferred = activation_of(images);
  if (deferred && !deferred->fused.addend.data && tensor_is_channels_last(images)) {
    return &deferred->fused;
  }
  storage_fill(images->storage);
  return NULL;
}

const struct RowGenerator *fused_grad_of_batch_norm(Tensor *grad, const Tensor *input) {
  const Deferred *deferred = deferred_of(grad);
  bool is_fusible = deferred && deferred->fused.indices.data && are_alike(grad, input);
  const struct RowGenerator *generator = is_fusible ? deferred->kernels->grad_generator(&deferred->fused) : NULL;
  if (!generator) {
    storage_fill(grad->storage);
  }
  return generator;
}
