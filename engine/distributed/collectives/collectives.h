// Collectives on tensors, for the operators that are built on them.
//
// Backward differentiates the sum of all ranks' losses, so the gradient of a sum over ranks is again a sum over
// ranks. That sum is signed with the number of its forward call, so it can only meet its own counterparts. If any
// rank's input requires a gradient, every rank's result does, so that all of them take part in backward.
//
// Counts and shapes travel on the host, in the rounds: nothing here reads a device's values.
#ifndef DDP_DISTRIBUTED_COLLECTIVES_COLLECTIVES_H
#define DDP_DISTRIBUTED_COLLECTIVES_COLLECTIVES_H

#include "comm/background.h"
#include "dispatch/operator.h"

// The forward call that a gradient belongs to.
typedef struct Origin {
  int64_t group;
  const char *name;
  int64_t number;
} Origin;

// The id that a graph keeps. A graph made in solo work keeps the group of one, and so stays local wherever it is used.
int64_t recorded_id(const Group *group);

// A new tensor, with a gradient. `count` may be NULL, or holds this rank's count and receives the sum of all.
Tensor *sum_over_ranks(Group *group, const char *name, Tensor *input, int64_t *count);

// All ranks' tensors, joined along the first dimension.
Tensor *cat_over_ranks(Group *group, const char *name, Tensor *input);

// In backward: the line of the forward call, or nil. It fails if the other ranks are out of reach.
Value site_of_gradient(const Backward *back, Origin origin);

// Makes a request the backward of that call, if `origin` is not 0.
void sign_as_gradient(Request *request, Value origin, Value site);

// In backward: the sum or mean of `grad` over the ranks, itself differentiable.
Tensor *gradient_over_ranks(const Backward *back, Origin origin, Tensor *grad, ReduceOp op);

// The sum or mean of sparse tensors, as a new one. Only their entries travel.
Tensor *sparse_over_ranks(Group *group, const char *name, Tensor *sparse, ReduceOp op);

// Makes sure that `count` tensors like this one will fit. Running out of memory can be mended by a garbage collection
// only before a collective is sent.
void make_room(const Tensor *model, int count);

// Marks and returns a result that is the same on all ranks: see Node.is_whole_batch.
Tensor *of_whole_batch(const Group *group, Tensor *result);

static inline void require_mean_is_real(const Tensor *input, ReduceOp op) {
  REQUIRE(op != REDUCE_OP_MEAN || dtype_is_real(input->dtype),
          "the mean needs a floating-point tensor, not %s; convert it, or take the sum", dtype_name(input->dtype));
}

static inline void require_gradient_of(const char *name, ReduceOp op) {
  REQUIRE(op != REDUCE_OP_MAX && op != REDUCE_OP_MIN, "%s has no gradient; detach the tensor before it", name);
}

// ---- For collectives on rows (rows.c) ----

// Adds up a list with each rank's rows. Given a group, it fails unless the list is one for that.
int64_t total_rows(const Group *group, Ints lengths);

// The numbers of elements in so many rows of `like`, in the pool.
const int64_t *parts_of_rows(Ints lengths, const Tensor *like);

Tensor *empty_with_rows(const Tensor *like, int64_t rows);

// The result's gradient, or zeros like the input with so many rows: a rank that has no gradient still takes part.
Tensor *gradient_with_rows(const Backward *back, int64_t rows);

// ---- In the forward of a primitive ----

enum { SAVED_NUMBER, FIRST_FREE_SLOT };

// Runs the request, or only starts it if given the memory that it uses, and saves its number. `may_record` says
// whether gradients are enabled around the operator, which is then recorded if it is on any rank.
void run_recorded(Call *call, Group *group, Request *request, bool may_record, BackgroundWork *async_work);

static inline int64_t saved_integer(const Backward *back, int slot) {
  Tensor *integer = saved(back, slot);
  storage_wait(integer->storage);
  return *(const int64_t *)integer->data;
}

#endif
