// Shards: the split tensors that hold a sharded model's parameters, gradients and optimiser state.
//
// A shard's partition is even and has a label, which everything computed on its shares inherits. Unlike a split batch,
// a shard may meet operands that differ between ranks. So most operators are given its whole, which is gathered for
// them (distributed/sharding), and in the graph it counts as that whole.
#ifndef DDP_CORE_SHARD_H
#define DDP_CORE_SHARD_H

#include "core/tensor.h"

static inline bool is_shard(const Tensor *tensor) { return is_split(tensor) && tensor->split.partition->label.name; }

// The dense layout in which shares lie one after another: `dim`, which gets this size, is outermost, and the other
// dimensions keep the order that they have in `model`. It has no data.
Array shard_layout(const Array *model, int dim, int64_t size);

// Uninitialised.
Tensor *tensor_with_layout(const Array *layout, DType dtype, Device device);
bool tensor_has_layout(const Tensor *tensor, const Array *layout);

// The owner of a storage that holds a shard's whole, or that stands in for one and holds nothing.
typedef struct Gathered {
  Object object;
  Tensor *shard; // Owned. An alias, since a parameter can be given other memory.
  DType dtype;
  uint64_t version; // Of the whole, when it last equalled the shard.
} Gathered;

void gathered_destroy(void *self);

static inline Gathered *gathered_of(const Storage *storage) {
  return storage->owner && storage->owner->destroy == gathered_destroy ? (Gathered *)storage->owner : NULL;
}

// Room for a shard's whole, in its shard_layout. A later change to the shard outdates it (core/storage.h).
Tensor *gathered_new(const Tensor *shard, DType dtype);

// What the graph keeps in place of a gathered storage. Its version is the shard's.
Storage *gathered_stand_in(const Storage *whole);

// Puts a tensor that nothing else holds at the same position in another storage.
void tensor_move_to(Tensor *tensor, Storage *storage);

#endif
