#include "dispatch/frozen_weights.h"

#include "core/file_mapping.h"
#include "dispatch/kernel_calls.h"

// Of one parameter's range of memory. Several parameters may share a storage.
typedef struct FrozenCopy {
  Object object;
  const void *source;
  Tensor *values;          // Owned.
  struct FrozenCopy *next; // Owned.
} FrozenCopy;

static void copy_destroy(void *self) {
  FrozenCopy *copy = self;
  release(copy->values);
  release(copy->next);
  object_free(copy);
}

static Tensor *values_of(Tensor *parameter) {
  Storage *storage = parameter->storage;
  for (FrozenCopy *copy = (FrozenCopy *)storage->conversions; copy; copy = copy->next) {
    if (copy->source == parameter->data && copy->values->numel == parameter->numel) {
      // An operator may hand its argument back to the script, which may change it.
      if (copy->values->storage->version == 0) {
        return copy->values;
      }
      ASSIGN(storage->conversions, NULL);
      break;
    }
  }
  Tensor *values = tensor_empty(INTS(parameter->numel), DTYPE_BFLOAT16, parameter->device);
  run_copy(values, tensor_window(parameter, INTS(parameter->numel), INTS(1), 0));
  FrozenCopy *copy = object_new(sizeof *copy, copy_destroy);
  copy->source = parameter->data;
  copy->values = retain(values);
  copy->next = (FrozenCopy *)storage->conversions;
  storage->conversions = retain(copy);
  return values;
}

Tensor *frozen_weight_as_bfloat16(Tensor *tensor) {
  Tensor *base = tensor->base ? tensor->base : tensor;
  const Storage *storage = tensor->storage;
  // The owner of other borrowed memory may write to it unseen.
  if (!base->is_parameter || base->requires_grad || tensor->numel == 0 || base->storage != storage ||
      base->dtype != tensor->dtype || !(storage->block || storage_is_mapped(storage)) || !tensor_is_dense(base)) {
    return NULL;
  }
  int64_t size = dtype_size(base->dtype), offset = (char *)tensor->data - (char *)base->data;
  if (offset < 0 || offset + tensor_span_bytes(tensor) > base->numel * size) {
    return NULL;
  }
  return tensor_window(values_of(base), shape_of(tensor), strides_of(tensor), offset / size);
}
