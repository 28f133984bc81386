// Averages the gradients of wrapped parameters, as part of every backward that reaches one.
//
// A reduction is a series (comm/group.h). A census opens it and settles what travels. Each bucket is offered as soon
// as the walk has finished its gradients, and those of all buckets before it. The closing call tells which
// gradients any rank had; only then does each rank take the means. If the walk fails instead, it closes the series
// with another call, which stops the other ranks with an error and leaves every rank's own gradients unreduced.
//
// Tensors are allocated only in steps that can be repeated, because the walk retries one that ran out of memory.
#include <stdlib.h>

#include "autograd/walk.h"
#include "comm/collective.h"
#include "comm/job.h"
#include "comm/progress.h"
#include "ops/support.h"
#include "parallel/buckets.h"

typedef struct Averaging {
  Object object;
  Replicas *replicas;
  Buckets buckets;
  Series series;
  const char *site;
  uint64_t number;       // Of the census.
  uint8_t *has_gradient; // A bit for each passenger.
  bool is_closed;
  int delivered;
  Request failure;
} Averaging;

static void destroy_averaging(void *self) {
  Averaging *averaging = self;
  buckets_free(&averaging->buckets);
  free(averaging->has_gradient);
  free(averaging->failure.messages);
  free(averaging);
}

static Replica *parameter_replica(const Tensor *leaf) {
  Replica *replica = (Replica *)leaf->replica;
  return replica && replica->role == DDP_PARAMETER ? replica : NULL;
}

static void mark_reached(Replicas *replicas, Tensors leaves) {
  for (int i = 0; i < replicas->count; i++) {
    replicas->at[i]->is_reached = false;
  }
  for (int i = 0; i < leaves.count; i++) {
    Replica *replica = parameter_replica(leaves.at[i]);
    if (replica) {
      replica->is_reached = replica->is_unreduced = true;
    }
  }
}

static Object *begin(const WalkPlan *plan) {
  const Replica *first = NULL;
  for (int i = 0; i < plan->leaves.count && !first; i++) {
    first = parameter_replica(plan->leaves.at[i]);
  }
  Group *group = job_world();
  if (!first || group->size == 1) {
    return NULL;
  }
  Replicas *replicas = replicas_of(group);
  REQUIRE(!replicas->is_reducing,
          "it reaches the wrapped parameter %s from inside another backward, whose gradients are on their way; "
          "use autograd.grad there",
          first->name);

  Averaging *averaging = object_new(sizeof *averaging, destroy_averaging);
  averaging->replicas = replicas;
  averaging->site = current_site();
  averaging->has_gradient = checked_calloc((size_t)replicas->count / 8 + 1, 1);
  buckets_reserve(&averaging->buckets, replicas);
  mark_reached(replicas, plan->leaves);
  averaging->number = replicas_take_census(replicas);
  buckets_lay_out(&averaging->buckets, replicas);
  averaging->series.transfers = averaging->buckets.transfers;
  progress_open_series(group, &averaging->series);
  replicas->is_reducing = true;
  return &averaging->object;
}

static void load_next_bucket(Averaging *averaging) {
  buckets_load(&averaging->buckets, averaging->series.ready);
  averaging->series.ready++;
}

static void leaf_finished(Object *state, Tensor *leaf) {
  Averaging *averaging = (Averaging *)state;
  Buckets *buckets = &averaging->buckets;
  const Replica *replica = parameter_replica(leaf);
  if (!replica || replica->passenger < 0) {
    return;
  }
  Passenger *passenger = &buckets->passengers[replica->passenger];
  buckets->at[passenger->bucket].awaited -= passenger->is_awaited;
  passenger->is_awaited = false;

  int ready_before = averaging->series.ready;
  while (averaging->series.ready < buckets->count && buckets->at[averaging->series.ready].awaited == 0) {
    load_next_bucket(averaging);
  }
  // After the last bucket the closing call is about to do the work, without a hand-over.
  if (averaging->series.ready > ready_before && averaging->series.ready < buckets->count) {
    progress_wake();
  }
}

static Request closing_call(Averaging *averaging, const char *name, int64_t bytes) {
  Request call =
      collective_on_host(averaging->replicas->group, name, averaging->has_gradient, bytes, DTYPE_UINT8, COMBINE_BITS);
  call.site = averaging->site;
  call.closes = &averaging->series;
  return call;
}

static void close_series(Averaging *averaging) {
  Buckets *buckets = &averaging->buckets;
  while (averaging->series.ready < buckets->count) {
    load_next_bucket(averaging);
  }
  for (int i = 0; i < buckets->passenger_count; i++) {
    const Tensor *tensor = buckets->passengers[i].tensor;
    averaging->has_gradient[i / 8] |= (uint8_t)((tensor && tensor->grad) << (i % 8));
  }
  Request call = closing_call(averaging, "end of backward", (buckets->passenger_count + 7) / 8);
  collective_run(averaging->replicas->group, &call);
  averaging->is_closed = true;
  buckets_conclude(buckets);
}

static void deliver_gradient(const Averaging *averaging, Tensor *parameter, Tensor *mean) {
  Tensor *own = parameter->grad;
  if (own && own->requires_grad) {
    bool was_enabled = modes.grad_enabled;
    modes.grad_enabled = true;
    ASSIGN(parameter->grad, OP(averaged_gradient, own, mean, averaging->number));
    modes.grad_enabled = was_enabled;
  } else if (own && !tensor_is_exclusive(own) && tensor_is_dense(own)) {
    // Someone else can see this gradient, and in one process they would see it grow in place.
    tensor_begin_change(own);
    run_copy(own, mean);
  } else {
    ASSIGN(parameter->grad, mean);
  }
}

static void deliver_buffer(const Passenger *passenger, Tensor *value) {
  Tensor *buffer = passenger->tensor;
  if (!replica_tensor(passenger->replica) || buffer->storage->version != passenger->version) {
    return; // It changed again while on its way, and travels with the next backward.
  }
  // A live graph may have saved the old values, which it then keeps for itself.
  if (buffer->storage->saved_count > 0 || !tensor_is_dense(buffer)) {
    tensor_rebind(buffer, tensor_empty_like(value, value->dtype));
  }
  run_copy(buffer, value);
  replica_mark_synced(passenger->replica);
}

static void finish(Object *state) {
  Averaging *averaging = (Averaging *)state;
  if (!averaging->is_closed) {
    close_series(averaging);
  }
  for (; averaging->delivered < averaging->buckets.passenger_count; averaging->delivered++) {
    int i = averaging->delivered;
    const Passenger *passenger = &averaging->buckets.passengers[i];
    size_t mark = pool_mark();
    if (passenger->tensor && passenger->replica->role != DDP_PARAMETER) {
      deliver_buffer(passenger, buckets_window(&averaging->buckets, passenger));
    } else if (passenger->tensor && (averaging->has_gradient[i / 8] >> (i % 8) & 1)) {
      deliver_gradient(averaging, passenger->tensor, buckets_window(&averaging->buckets, passenger));
    }
    passenger->replica->is_unreduced = false;
    pool_drain(mark);
  }
  averaging->replicas->is_reducing = false;
}

// It must not wait: the error may be about to end the job while the others sleep. So the news leaves with this
// rank's next call.
static void abandon(Object *state) {
  Averaging *averaging = (Averaging *)state;
  Replicas *replicas = averaging->replicas;
  replicas->is_reducing = false;
  if (!averaging->is_closed) {
    averaging->failure = closing_call(averaging, "an error in backward", 0);
    progress_submit(replicas->group, &averaging->failure);
    ASSIGN(replicas->abandoned, averaging);
  }
}

ddp_status ddp_replicate(ddp_tensor *tensor, const char *name, ddp_replica_role role, int64_t bucket_bytes) {
  static const WalkObserver observer = {begin, leaf_finished, finish, abandon};
  GUARD_BEGIN;
  modes.subject = "nn.DDP";
  if (job_world()->size > 1) {
    replicas_add(replicas_of(job_world()), tensor, name, role, bucket_bytes);
    walk_set_observer(&observer);
  }
  GUARD_END;
}
