// Copies that stand for views: the engine put the channels last where PyTorch does not, moved rows between ranks, split
// a model's argument, or cut a parameter into shards. No change in place is lost in silence: it outdates the other side
// (core/storage.h), whose next use is an error.
#ifndef DDP_DISPATCH_LINKED_COPIES_H
#define DDP_DISPATCH_LINKED_COPIES_H

#include "core/tensor.h"
#include "dispatch/operator.h"

// Links the result of a reshape, or of `contiguous`, to its input if it is a copy where PyTorch's would be none.
void link_forced_copy(const Tensor *result, const Tensor *input);

// Whether the tensor's channels lie last by the script's doing. PyTorch's operators then keep that layout too.
bool script_put_channels_last(const Tensor *tensor);

// Notes that a result's layout is PyTorch's too, if it follows that of `input`, a tensor or a list.
void note_script_layout(const Tensor *result, const Value *input);

// Links the copy that a leaf is to keep to the tensor whose memory it would share in one process, and returns it.
Tensor *link_leaf_copy(Tensor *copy, const Tensor *original);

// Outdates what a new copy is linked to, if anything. Unlike tensor_begin_change, it waits for no transfer.
void note_linked_change(const Tensor *copy);

// Fails if the tensor has missed a change.
void check_links(const Tensor *tensor);

// The same for an argument of a call. One whose values the call ignores, or replaces whole, may have missed any.
void check_argument_links(const Call *call, int arg, const Tensor *tensor);

static inline bool may_be_outdated(const Tensor *tensor) {
  return storage_is_outdated(tensor->storage) || tensor->storage->ranges;
}

static inline void require_current(const Tensor *tensor) {
  if (may_be_outdated(tensor)) {
    check_links(tensor);
  }
}

#endif
