// Moves between a whole tensor and the shares of a shard (core/shard.h). Nothing here records history.
#ifndef DDP_DISTRIBUTED_SHARDING_TRANSFERS_H
#define DDP_DISTRIBUTED_SHARDING_TRANSFERS_H

#include "comm/group.h"
#include "core/shard.h"

// This rank's part of a whole, as a shard on the same memory.
Tensor *own_window(const Tensor *whole, Split split);

// A share of the layout that goes with a whole's. It is uninitialised.
Tensor *new_share(const Array *whole, Split split, DType dtype, Device device);

// The tensor itself if it has this layout and dtype, and otherwise a copy.
Tensor *in_layout(Tensor *tensor, const Array *layout, DType dtype);

// Names a call after the parameter, so that it meets only the other ranks' calls for the same one.
void sign_for_shard(Request *call, const char *verb, const Tensor *whole, const ShardLabel *label);

// Both tensors have their shard_layout. The share may be a window on the whole.
Request all_gather_request(Tensor *whole, Tensor *share, Split split);
Request reduce_scatter_request(Tensor *whole, Tensor *share, Split split);

// Whether a transfer in the background would save time, as far as this rank knows.
bool transfers_overlap(Device device);

// Replaces a gradient that is a shard by a whole one, of which the mean over the ranks is the same. It sends nothing.
void widen_gradient(Tensor *parameter);

// Gives a parameter its gradient in another form. One process would keep the tensor, so the two are linked.
void replace_gradient(Tensor *parameter, Tensor *grad, bool has_changed);

#endif
