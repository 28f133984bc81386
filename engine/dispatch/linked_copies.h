// Copies that stand for views: the engine put the channels last where PyTorch does not, moved rows between ranks, split
// a model's argument, or cut a parameter into shards. No change in place is lost in silence: it outdates the other side
// (core/storage.h), whose next use is an error.
#ifndef DDP_DISPATCH_LINKED_COPIES_H
#define DDP_DISPATCH_LINKED_COPIES_H

#include "core/tensor.h"

// Links the result of a reshape, or of `contiguous`, to its input if it is a copy where PyTorch's would be none.
void link_forced_copy(const Tensor *result, const Tensor *input);

// Links the memory that a parameter is about to leave, on which views may live on, to its shard's.
void link_cut_parameter(const Tensor *parameter, const Tensor *share);

// The same for the data that a shard is given, which it would share if it were whole. Fails if it cannot be linked.
void link_assigned_data(const Tensor *parameter, const Tensor *data, const Tensor *share);

_Noreturn void fail_outdated(const Tensor *tensor);

static inline void require_current(const Tensor *tensor) {
  if (storage_is_outdated(tensor->storage)) {
    fail_outdated(tensor);
  }
}

#endif
