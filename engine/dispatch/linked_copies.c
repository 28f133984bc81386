#include "dispatch/linked_copies.h"

#include <string.h>

#include "core/shard.h"

// A description of the tensor with the strides that PyTorch would have given it.
static Tensor with_channels_first(const Tensor *tensor) {
  ChannelsLast layout = tensor->storage->channels_last;
  Tensor described = *tensor;
  for (int d = 0; d < tensor->ndim; d++) {
    int64_t stride = tensor->stride[d];
    if (stride < layout.channels * layout.pixels) {
      described.stride[d] = stride < layout.channels ? stride * layout.pixels : stride / layout.channels;
    }
  }
  return whole_description(&described);
}

void link_forced_copy(const Tensor *result, const Tensor *input) {
  if (result->storage == input->storage || result->storage->linked || !input->storage->channels_last.channels) {
    return;
  }
  Tensor before = with_channels_first(input), after = whole_description(result);
  int64_t strides[MAX_DIMS];
  bool keeps_shape = ints_equal(shape_of(&before), shape_of(&after));
  if (keeps_shape ? tensor_is_contiguous(&before) : tensor_view_strides(&before, shape_of(&after), strides)) {
    storage_link(result->storage, input->storage);
  }
}

// PyTorch's rule, which also looks at the strides of dimensions of size 1.
bool script_put_channels_last(const Tensor *tensor) {
  if (tensor->ndim != 4 || tensor->storage->channels_last.channels || tensor->stride[1] == 0) {
    return false;
  }
  static const int innermost_first[] = {1, 3, 2};
  int64_t least = 0;
  for (int i = 0; i < 3; i++) {
    int d = innermost_first[i];
    if (tensor->stride[d] < least) {
      return false;
    }
    least = tensor->stride[d] * (tensor->shape[d] > 1 ? tensor->shape[d] : 1);
  }
  return tensor->stride[0] >= least && least != tensor->stride[1];
}

void note_script_layout(const Tensor *result, const Value *input) {
  Tensors models = tensors_in(input);
  for (int i = 0; i < models.count; i++) {
    if (!script_put_channels_last(models.at[i])) {
      return;
    }
  }
  if (models.count > 0) {
    result->storage->channels_last = (ChannelsLast){0};
  }
}

Tensor *link_leaf_copy(Tensor *copy, const Tensor *original) {
  Storage *storage = original->storage;
  Tensor whole = whole_description(original);
  // A leaf must be dense, so it would take a copy of any other tensor in one process too.
  if (copy->storage == storage || original->device == DEVICE_META || !whole.numel || !tensor_is_dense(&whole)) {
    return copy;
  }
  int64_t start = (char *)original->data - (char *)storage->data, end = start + tensor_span_bytes(original);
  if (is_split(original) || gathered_of(storage) || (end - start == storage->bytes && !storage->ranges)) {
    storage_link(copy->storage, storage);
  } else {
    REQUIRE(storage_link_range(copy->storage, storage, start, end),
            "a sharded parameter cannot share the memory of several others; give it a clone, or use copy_");
  }
  copy->storage->linked->has_leaf = true;
  return copy;
}

void note_linked_change(const Tensor *copy) {
  Storage *storage = copy->storage;
  if (storage->linked) {
    storage->linked_count = ++storage->linked->count;
    storage->linked->changed_by = modes.subject;
  }
}

static const char *changer_of(const LinkedChanges *linked) {
  return linked->changed_by ? linked->changed_by : "the engine";
}

static _Noreturn void fail_untied(const Tensor *tensor, const LinkedChanges *linked) {
  Tensor whole = whole_description(tensor);
  fail("this %s tensor has missed a change in place by %s to another, whose memory it shares in one process. One of "
       "the two shared memory with a parameter or its gradient until nn.DDP sharded that, or is a parameter that "
       "was made of the other, or given it as its data or grad, while either was split over the ranks; take it from "
       "the parameter where it is used, or keep a clone",
       tensor_text(&whole), changer_of(linked));
}

void check_links(const Tensor *tensor) {
  for (LinkedRange *range = tensor->storage->ranges; (range = tensor_range_among(tensor, range)); range = range->next) {
    if (range->linked_count != range->linked->count) {
      fail_untied(tensor, range->linked);
    }
  }
  if (!storage_is_outdated(tensor->storage)) {
    return;
  }
  const char *changer = changer_of(tensor->storage->linked);
  REQUIRE(
      !gathered_of(tensor->storage),
      "this view of %s is a copy, as that is sharded, and %s has since changed the original in place; take the view "
      "again, or keep a clone of it",
      gathered_of(tensor->storage)->shard->split.partition->label.name, changer);
  REQUIRE(!tensor->storage->read_only,
          "this view of a split tensor is a copy, as its rows have moved between ranks, and %s has since changed the "
          "original in place; take the view again, or keep a clone of it",
          changer);
  if (tensor->storage->linked->has_leaf) {
    fail_untied(tensor, tensor->storage->linked);
  }
  REQUIRE(!tensor->storage->linked->has_split_argument,
          "this tensor has missed a change in place: nn.DDP gave its model a split copy of an argument, and %s has "
          "since changed one of the two; pass the model a clone, or split the argument yourself with dist.split",
          changer);
  fail("this %s tensor has missed a change in place: %s changed a tensor that would share its memory in PyTorch, but "
       "here the channels lie last, so view, reshape, flatten or contiguous had to copy; call :contiguous() on the "
       "original first and use only that, or take a :clone() to keep the two apart",
       tensor_text(tensor), changer);
}

// Whether a write to all of the tensor leaves nothing of the linked memory that it reaches.
static bool covers_links(const Tensor *tensor) {
  const Storage *storage = tensor->storage;
  int64_t start = (char *)tensor->data - (char *)storage->data, end = start + tensor_span_bytes(tensor);
  bool covers = tensor_is_dense(tensor) && !storage->read_only && !gathered_of(storage) &&
                (!storage_is_outdated(storage) || end - start == storage->bytes);
  for (LinkedRange *range = storage->ranges; (range = tensor_range_among(tensor, range)); range = range->next) {
    covers &= range->linked_count == range->linked->count || (start <= range->start && range->end <= end);
  }
  return covers;
}

// Whether the call reads only the shape, dtype and device of that argument.
static bool takes_form_of(const Operator *op, int arg) {
  const char *suffix = strrchr(op->name, '_');
  if (arg == 0) {
    return strncmp(op->name, "new_", 4) == 0 || (suffix && strcmp(suffix, "_like") == 0) || op == OP_NAMED(_get_grad) ||
           op == OP_NAMED(held_gradient);
  }
  return op == OP_NAMED(to) || (suffix && strcmp(suffix, "_as") == 0);
}

void check_argument_links(const Call *call, int arg, const Tensor *tensor) {
  const Operator *op = call->op;
  bool overwrites = op == OP_NAMED(zero_) || op == OP_NAMED(fill_) || op == OP_NAMED(copy_);
  bool drops_values = arg == 0 && (op == OP_NAMED(_set_data_) || (overwrites && covers_links(tensor)));
  if (!drops_values && !takes_form_of(op, arg)) {
    check_links(tensor);
  }
}
