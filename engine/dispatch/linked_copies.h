// Copies that stand for views: the engine put the channels last where PyTorch does not, moved rows between ranks, or
// split a model's argument. No change in place is lost in silence: it outdates the other side (core/storage.h), whose
// next use is an error.
#ifndef DDP_DISPATCH_LINKED_COPIES_H
#define DDP_DISPATCH_LINKED_COPIES_H

#include "core/tensor.h"

// Links the result of a reshape, or of `contiguous`, to its input if it is a copy where PyTorch's would be none.
void link_forced_copy(const Tensor *result, const Tensor *input);

_Noreturn void fail_outdated(const Tensor *tensor);

static inline void require_current(const Tensor *tensor) {
  if (storage_is_outdated(tensor->storage)) {
    fail_outdated(tensor);
  }
}

#endif
