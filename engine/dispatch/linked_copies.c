#include "dispatch/linked_copies.h"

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

static const char LEFT_BY_PARAMETER[] =
    "it shared memory with a parameter until nn.DDP sharded that, and is now a copy; take it from the parameter where "
    "it is used, or keep a clone";

// Returns false if the memory holds other tensors too, or stands for a view already.
static bool link_whole(const Tensor *whole, const Tensor *share) {
  Storage *left = whole->storage;
  if (left->linked || whole->numel * dtype_size(whole->dtype) != left->bytes) {
    return false;
  }
  left->read_only = LEFT_BY_PARAMETER;
  storage_link(left, share->storage);
  return true;
}

void link_cut_parameter(const Tensor *parameter, const Tensor *share) {
  // A frozen one may serve a second model too.
  if (parameter->requires_grad && parameter->storage->block) {
    link_whole(parameter, share);
  }
}

void link_assigned_data(const Tensor *parameter, const Tensor *data, const Tensor *share) {
  if (parameter->requires_grad && !is_split(data) && !gathered_of(data->storage)) {
    storage_wait(data->storage);
    REQUIRE(!data->storage->block || link_whole(data, share),
            "a sharded parameter cannot share the memory of other tensors; give it a clone, or use copy_");
  }
}

void fail_outdated(const Tensor *tensor) {
  const char *changer = tensor->storage->linked->changed_by;
  changer = changer ? changer : "the engine";
  REQUIRE(
      !gathered_of(tensor->storage),
      "this view of %s is a copy, as that is sharded, and %s has since changed the original in place; take the view "
      "again, or keep a clone of it",
      gathered_of(tensor->storage)->shard->split.partition->label.name, changer);
  REQUIRE(tensor->storage->read_only != LEFT_BY_PARAMETER, "this %s tensor has missed a change in place by %s: %s",
          tensor_text(tensor), changer, LEFT_BY_PARAMETER);
  REQUIRE(!tensor->storage->read_only,
          "this view of a split tensor is a copy, as its rows have moved between ranks, and %s has since changed the "
          "original in place; take the view again, or keep a clone of it",
          changer);
  REQUIRE(!tensor->storage->linked->has_split_argument,
          "this tensor has missed a change in place: nn.DDP gave its model a split copy of an argument, and %s has "
          "since changed one of the two; pass the model a clone, or split the argument yourself with dist.split",
          changer);
  fail("this %s tensor has missed a change in place: %s changed a tensor that would share its memory in PyTorch, but "
       "here the channels lie last, so view, reshape, flatten or contiguous had to copy; call :contiguous() on the "
       "original first and use only that, or take a :clone() to keep the two apart",
       tensor_text(tensor), changer);
}
