// Moves between a whole tensor and the ranks' shares of it. All of this is differentiable, and is for split rules
// (rules.h), in which operators see shares. Split tensors always lie on the world's ranks.
#ifndef DDP_DISPATCH_PLACEMENT_SHARES_H
#define DDP_DISPATCH_PLACEMENT_SHARES_H

#include "comm/transport/transport.h"
#include "dispatch/operator.h"

enum { NO_DIM = -1 };

// Returns a share as a split tensor. It marks `share` itself, which nothing outside the rule may hold.
static inline Tensor *mark_split(Tensor *share, Split split) {
  split_assign(&share->split, split);
  return share;
}

// An even partition over the world.
Partition *even_partition(int64_t size);

// This rank's part of an ordinary tensor, as a split tensor. It sends nothing.
Tensor *cut_share(Tensor *whole, Split split);

// The whole of a split tensor, on every rank. Any other tensor, or NULL, comes back as it is.
Tensor *whole_of(Tensor *tensor);

// The same for an operator that cannot work on shares. It is counted, and shown in a profile.
Tensor *gather_operand(Tensor *tensor);
int64_t gathers_so_far(void);

// A split tensor with its positions moved to the ranks that `target` names. Only those that change rank are sent.
Tensor *redistribute(Tensor *tensor, Partition *target);

// Whether an ordinary operand is known to be this rank's rows of `split`. Its size alone cannot tell where a share has
// one row, or all of them.
static inline bool is_own_share(const Tensor *operand, Split split) {
  return !is_split(operand) && operand->sources == FROM_OWN_ROWS && operand->shape[split.dim] == split.partition->share;
}

// Any operand as this rank's part of `split`. With NO_DIM, or where it has size 1 and so broadcasts, it is left whole.
Tensor *aligned_operand(Tensor *operand, Split split);

// The sum, maximum or minimum of what each rank computed from its share of `partition`, as an ordinary tensor.
Tensor *all_reduce_shares(Tensor *partial, ReduceOp op, const Partition *partition);

// The same for counts on the host, in place.
void all_reduce_counts(int64_t *counts, int64_t count, const Partition *partition);

// What each rank computed from its share, joined along `dim` with rank 0's first. The lengths may differ.
Tensor *joined_by_rank(Tensor *part, int dim, const Partition *partition);

// These bracket a collective on split tensors; the functions above call them. The first may stop the call so that Lua
// can repeat it with its line, so call it before any costly work or side effect.
void before_split_collective(void);
void after_split_collective(const Partition *partition);

// Makes `copy` behave as the view of `original` that it would be in one process, or raise where it cannot.
Tensor *as_view_of(Tensor *copy, const Tensor *original);

// A list of positions on the host, to be filled in. They count from 1.
static inline Tensor *new_positions(int64_t count) { return tensor_empty(INTS(count), DTYPE_INT64, DEVICE_CPU); }

#endif
