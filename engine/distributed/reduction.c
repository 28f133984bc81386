#include "distributed/reduction.h"

#include <stdlib.h>

#include "comm/progress.h"
#include "comm/tensor_collective.h"
#include "core/deferral.h"
#include "dispatch/kernel_calls.h"
#include "distributed/bucket_copies.h"
#include "distributed/buckets.h"
#include "distributed/collectives/collectives.h"
#include "distributed/join.h"
#include "distributed/replica_check.h"
#include "ops/sparse/sparse.h"

enum { HAS_GRADIENT = 1, HAS_DENSE_GRADIENT = 2, NEWS_BITS = 2, NEWS_IN_A_BYTE = 4 };

// What the closing call ors over the ranks.
typedef struct Closing {
  DriftReport drift;
  uint8_t news[]; // Of each entry.
} Closing;

struct Averaging {
  Object object;
  Replicas *replicas;
  Buckets buckets;
  BucketSequence sequence;
  const char *site;
  uint64_t number; // Of the census.
  Closing *closing;
  bool is_closed, has_ended;
  int loaded, delivered;
  Request failure;
};

static void destroy_averaging(void *self) {
  Averaging *averaging = self;
  buckets_free(&averaging->buckets);
  free(averaging->closing);
  free(averaging->failure.messages);
  free(averaging);
}

static size_t closing_bytes(int entries) { return sizeof(Closing) + (size_t)entries / NEWS_IN_A_BYTE + 1; }

Averaging *averaging_begin(Replicas *replicas, const char *call_name, int64_t loss_count) {
  Averaging *averaging = object_new(sizeof *averaging, destroy_averaging);
  averaging->replicas = replicas;
  averaging->site = current_site();
  averaging->closing = checked_calloc(closing_bytes(replicas->count), 1);
  buckets_reserve(&averaging->buckets, replicas);
  averaging->number = take_census(replicas, call_name, loss_count);
  buckets_lay_out(&averaging->buckets, replicas);
  absence_announce_buckets(replicas->group, &averaging->buckets);
  averaging->sequence.transfers = averaging->buckets.transfers;
  progress_open_sequence(replicas->group, &averaging->sequence);
  replicas->is_reducing = true;
  return averaging;
}

static void load_next_bucket(Averaging *averaging) {
  buckets_load(&averaging->buckets, averaging->loaded);
  averaging->loaded++;
}

void averaging_note_finished(Averaging *averaging, const Replica *replica) {
  Buckets *buckets = &averaging->buckets;
  if (replica->list != averaging->replicas || replica->entry < 0 || replica->may_be_sparse) {
    return;
  }
  BucketEntry *entry = &buckets->entries[replica->entry];
  buckets->at[entry->bucket].awaited -= entry->is_awaited;
  entry->is_awaited = false;

  int ready_before = averaging->sequence.ready;
  while (averaging->loaded < buckets->first_late && buckets->at[averaging->loaded].awaited == 0) {
    load_next_bucket(averaging);
    averaging->sequence.ready = averaging->loaded;
  }
  // After the last bucket the closing call is about to do the work, without a hand-over.
  if (averaging->sequence.ready > ready_before && averaging->sequence.ready < buckets->count) {
    progress_wake();
  }
}

static Request closing_call(Averaging *averaging, const char *name, size_t bytes) {
  Request call = collective_on_host(averaging->replicas->group, name, averaging->closing, (int64_t)bytes, DTYPE_UINT8,
                                    REDUCE_OP_BITWISE_OR);
  call.site = averaging->site;
  call.closes = &averaging->sequence;
  return call;
}

static void close_series(Averaging *averaging) {
  Buckets *buckets = &averaging->buckets;
  while (averaging->loaded < buckets->count) {
    load_next_bucket(averaging);
  }
  for (int i = 0; i < buckets->entry_count; i++) {
    const Tensor *grad = buckets->entries[i].tensor ? buckets->entries[i].tensor->grad : NULL;
    int news = grad ? HAS_GRADIENT | (grad->sparse ? 0 : HAS_DENSE_GRADIENT) : 0;
    averaging->closing->news[i / NEWS_IN_A_BYTE] |= (uint8_t)(news << (i % NEWS_IN_A_BYTE * NEWS_BITS));
  }
  averaging->closing->drift = drift_report(averaging->replicas);
  Request call = closing_call(averaging, CALL_THAT_CLOSES, closing_bytes(buckets->entry_count));
  averaging->sequence.ready = buckets->count;
  collective_run(averaging->replicas->group, &call);
  averaging->is_closed = true;
  buckets_conclude(buckets);
}

// ---- Taking the results ----

// The mean of gradients that are sparse on some ranks. It stays sparse unless one of them is dense.
static Tensor *mean_outside_buckets(Group *group, const BucketEntry *entry, bool is_dense) {
  const Replica *replica = entry->replica;
  Tensor *own = entry->tensor && entry->tensor->grad ? entry->tensor->grad : no_rows_like(replica);
  storage_wait(own->storage);
  if (!is_dense) {
    return sparse_over_ranks(group, "a sparse gradient", own, REDUCE_OP_MEAN);
  }
  Tensor *mean = tensor_empty(shape_of(own), own->dtype, own->device);
  run_copy(mean, own->sparse ? sparse_to_dense(own) : own);
  Request call = collective_on_tensor(group, "a partly sparse gradient", mean, REDUCE_OP_MEAN);
  collective_run(group, &call);
  return mean;
}

static void deliver_gradient(const Averaging *averaging, Tensor *parameter, Tensor *mean, Copies *copies) {
  Tensor *own = parameter->grad;
  if (own && own->requires_grad) {
    bool was_enabled = modes.grad_enabled;
    modes.grad_enabled = true;
    ASSIGN(parameter->grad, OP(averaged_gradient, own, mean, averaging->number, averaging->replicas->group->id));
    modes.grad_enabled = was_enabled;
  } else if (own && !mean->sparse && own->storage != mean->storage && tensor_is_dense(own) &&
             !tensor_is_exclusive(own)) {
    // Someone else can see this gradient, and in one process they would see it grow in place.
    tensor_begin_change(own);
    copies_add(copies, own, mean, 0);
  } else {
    ASSIGN(parameter->grad, mean);
  }
}

static void deliver_buffer(BucketEntry *entry, Tensor *value, Copies *copies) {
  Tensor *buffer = entry->tensor;
  if (!buffer || replica_tensor(entry->replica) != buffer || buffer->storage->version != entry->version) {
    return; // It changed again while on its way, and travels with the next reduction.
  }
  // A live graph may have saved the old values, which it then keeps for itself.
  if (buffer->storage->saved_count > 0 || buffer->storage->read_only || !tensor_is_dense(buffer)) {
    tensor_rebind(buffer, tensor_empty_like(value, value->dtype));
    entry->version = buffer->storage->version;
  }
  storage_fill_readers(buffer->storage);
  copies_add(copies, buffer, value, 0);
  replica_mark_equal(entry->replica);
}

static void deliver(Averaging *averaging, int position, Copies *copies) {
  BucketEntry *entry = &averaging->buckets.entries[position];
  Replica *replica = entry->replica;
  if (replica->kind != REPLICA_PARAMETER) {
    deliver_buffer(entry, buckets_result(&averaging->buckets, entry), copies);
    return;
  }
  int news = averaging->closing->news[position / NEWS_IN_A_BYTE] >> (position % NEWS_IN_A_BYTE * NEWS_BITS);
  if (news & HAS_GRADIENT) {
    Tensor *mean = entry->bucket < 0
                       ? mean_outside_buckets(averaging->replicas->group, entry, news & HAS_DENSE_GRADIENT)
                       : buckets_result(&averaging->buckets, entry);
    if (entry->tensor) {
      deliver_gradient(averaging, entry->tensor, mean, copies);
      replica->reduced_id = entry->tensor->grad->id;
    }
  }
  replica->is_unreduced = false;
}

void averaging_finish(Averaging *averaging) {
  if (averaging->has_ended) {
    return;
  }
  if (!averaging->is_closed) {
    close_series(averaging);
  }
  size_t mark = pool_mark();
  Copies copies;
  copies.count = 0;
  // Only what has been flushed counts as delivered, but what took a collective must not be repeated.
  for (int position = averaging->delivered; position < averaging->buckets.entry_count; position++) {
    deliver(averaging, position, &copies);
    if (averaging->buckets.entries[position].bucket < 0) {
      copies_flush(&copies);
    }
    averaging->delivered = copies.count == 0 ? position + 1 : averaging->delivered;
  }
  copies_flush(&copies);
  pool_drain(mark);
  averaging->has_ended = true;
  averaging->replicas->is_reducing = false;
  drift_judge(averaging->replicas, &averaging->closing->drift);
}

// The error may be about to end the job while the others sleep. So the news leaves with this rank's next call.
void averaging_abandon(Averaging *averaging) {
  Replicas *replicas = averaging->replicas;
  if (averaging->has_ended) {
    return;
  }
  averaging->has_ended = true;
  replicas->is_reducing = false;
  if (!averaging->is_closed) {
    averaging->failure = closing_call(averaging, CALL_THAT_GIVES_UP, 0);
    collective_start(replicas->group, &averaging->failure);
    ASSIGN(replicas->abandoned, averaging);
  }
}
