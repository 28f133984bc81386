#include "core/shard.h"

Array shard_layout(const Array *model, int dim, int64_t size) {
  Array layout = *model;
  layout.data = NULL;
  layout.shape[dim] = size;
  for (int d = 0; d < model->ndim; d++) {
    layout.stride[d] = 1;
    for (int inner = 0; inner < model->ndim; inner++) {
      bool follows = model->stride[inner] < model->stride[d] || (model->stride[inner] == model->stride[d] && inner > d);
      if (inner != dim && (d == dim || follows) && model->shape[inner] > 0) {
        layout.stride[d] *= model->shape[inner];
      }
    }
  }
  return layout;
}

Tensor *tensor_with_layout(const Array *layout, DType dtype, Device device) {
  Tensor *tensor = tensor_empty((Ints){layout->shape, layout->ndim}, dtype, device);
  for (int d = 0; d < layout->ndim; d++) {
    tensor->stride[d] = layout->stride[d];
  }
  return tensor;
}

bool tensor_has_layout(const Tensor *tensor, const Array *layout) {
  Tensor model = {.array = *layout};
  return tensor_same_layout(tensor, &model);
}

void gathered_destroy(void *self) {
  Gathered *gathered = self;
  release(gathered->shard);
  object_free(gathered);
}

Tensor *gathered_new(const Tensor *shard, DType dtype) {
  Array layout = shard_layout(&shard->array, shard->split.dim, shard->split.partition->size);
  Tensor *whole = tensor_with_layout(&layout, dtype, shard->device);
  Gathered *gathered = object_new(sizeof *gathered, gathered_destroy);
  gathered->shard = retain(tensor_alias(shard));
  gathered->shard->is_parameter = shard->is_parameter;
  split_assign(&gathered->shard->split, shard->split);
  gathered->dtype = dtype;
  whole->storage->owner = retain(gathered);
  storage_link(whole->storage, shard->storage);
  return whole;
}

Storage *gathered_stand_in(const Storage *whole) {
  static _Alignas(64) char never_read; // Views need an address to count from.
  Storage *stand_in = storage_borrow(whole->device, &never_read, whole->bytes, whole->owner);
  stand_in->version = gathered_of(whole)->shard->storage->version;
  return stand_in;
}

void tensor_move_to(Tensor *tensor, Storage *storage) {
  tensor->data = (char *)storage->data + ((char *)tensor->data - (char *)tensor->storage->data);
  ASSIGN(tensor->storage, storage);
}
