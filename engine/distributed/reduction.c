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
#include "distributed/sharding/transfers.h"
#include "ops/sparse/sparse.h"

enum { HAS_GRADIENT = 1, HAS_DENSE_GRADIENT = 2, FLAG_BITS = 2, ENTRIES_IN_A_BYTE = 4 };

// What the closing call ors over the ranks.
typedef struct Closing {
  ReplicaDigests check;
  uint8_t gradient_flags[]; // Of each entry.
} Closing;

struct GradientReduction {
  Object object;
  Replicas *replicas;
  Losses *losses; // Owned until it ends, since their weights last as long.
  Buckets buckets;
  BucketSequence sequence;
  const char *site;
  uint64_t number; // Of the negotiation.
  Closing *closing;
  bool is_closed, has_ended;
  int loaded, delivered;
  Request failure;
};

static void destroy_reduction(void *self) {
  GradientReduction *reduction = self;
  release(reduction->losses);
  buckets_free(&reduction->buckets);
  free(reduction->closing);
  free(reduction->failure.messages);
  free(reduction);
}

static size_t closing_bytes(int entries) { return sizeof(Closing) + (size_t)entries / ENTRIES_IN_A_BYTE + 1; }

GradientReduction *reduction_begin(Replicas *replicas, const char *call_name, Losses *losses) {
  GradientReduction *reduction = object_new(sizeof *reduction, destroy_reduction);
  reduction->replicas = replicas;
  reduction->site = current_call_site();
  reduction->closing = checked_calloc(closing_bytes(replicas->count), 1);
  buckets_reserve(&reduction->buckets, replicas);
  reduction->number = negotiate_with_losses(replicas, call_name, losses);
  reduction->losses = retain(losses);
  buckets_lay_out(&reduction->buckets, replicas);
  join_announce_buckets(replicas->group, &reduction->buckets);
  reduction->sequence.transfers = reduction->buckets.transfers;
  progress_open_sequence(replicas->group, &reduction->sequence);
  replicas->is_reducing = true;
  return reduction;
}

Replicas *reduction_replicas(const GradientReduction *reduction) { return reduction->replicas; }

static void load_next_bucket(GradientReduction *reduction) {
  buckets_load(&reduction->buckets, reduction->loaded);
  reduction->loaded++;
}

void reduction_note_finished(GradientReduction *reduction, const Replica *replica) {
  Buckets *buckets = &reduction->buckets;
  if (replica->list != reduction->replicas || replica->entry < 0 || replica->may_be_sparse) {
    return;
  }
  BucketEntry *entry = &buckets->entries[replica->entry];
  buckets->at[entry->bucket].awaited -= entry->is_awaited;
  entry->is_awaited = false;

  int ready_before = reduction->sequence.ready;
  while (reduction->loaded < buckets->first_late && buckets->at[reduction->loaded].awaited == 0) {
    load_next_bucket(reduction);
    reduction->sequence.ready = reduction->loaded;
  }
  // After the last bucket the closing call is about to do the work, without a hand-over.
  if (reduction->sequence.ready > ready_before && reduction->sequence.ready < buckets->count) {
    progress_wake();
  }
}

static Request closing_call(GradientReduction *reduction, const char *name, size_t bytes) {
  Request call = collective_on_host(reduction->replicas->group, name, reduction->closing, (int64_t)bytes, DTYPE_UINT8,
                                    REDUCE_OP_BITWISE_OR);
  call.site = reduction->site;
  call.closes = &reduction->sequence;
  return call;
}

static void close_series(GradientReduction *reduction) {
  Buckets *buckets = &reduction->buckets;
  while (reduction->loaded < buckets->count) {
    load_next_bucket(reduction);
  }
  for (int i = 0; i < buckets->entry_count; i++) {
    const Tensor *grad = buckets->entries[i].tensor ? buckets->entries[i].tensor->grad : NULL;
    int gradient_flags = grad ? HAS_GRADIENT | (grad->sparse ? 0 : HAS_DENSE_GRADIENT) : 0;
    reduction->closing->gradient_flags[i / ENTRIES_IN_A_BYTE] |=
        (uint8_t)(gradient_flags << (i % ENTRIES_IN_A_BYTE * FLAG_BITS));
  }
  reduction->closing->check = replica_check_digests(reduction->replicas);
  Request call = closing_call(reduction, CALL_THAT_CLOSES, closing_bytes(buckets->entry_count));
  reduction->sequence.ready = buckets->count;
  collective_run(reduction->replicas->group, &call);
  reduction->is_closed = true;
  buckets_conclude(buckets);
}

// ---- Taking the results ----

// The mean of gradients that are sparse on some ranks. It stays sparse unless one of them is dense.
static Tensor *mean_outside_buckets(Group *group, const BucketEntry *entry, bool is_dense) {
  const Replica *replica = entry->replica;
  if (entry->tensor) {
    widen_gradient(entry->tensor);
  }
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

static void deliver_gradient(const GradientReduction *reduction, Tensor *parameter, Tensor *mean, Copies *copies) {
  Tensor *own = parameter->grad;
  if (own && own->requires_grad) {
    bool was_enabled = modes.grad_enabled;
    modes.grad_enabled = true;
    ASSIGN(parameter->grad, OP(_averaged_gradient, own, mean, reduction->number, reduction->replicas->group->id));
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

static void deliver(GradientReduction *reduction, int position, Copies *copies) {
  BucketEntry *entry = &reduction->buckets.entries[position];
  Replica *replica = entry->replica;
  if (replica->kind != REPLICA_PARAMETER) {
    deliver_buffer(entry, buckets_result(&reduction->buckets, entry), copies);
    return;
  }
  int gradient_flags =
      reduction->closing->gradient_flags[position / ENTRIES_IN_A_BYTE] >> (position % ENTRIES_IN_A_BYTE * FLAG_BITS);
  if (gradient_flags & HAS_GRADIENT) {
    Tensor *mean = entry->bucket < 0
                       ? mean_outside_buckets(reduction->replicas->group, entry, gradient_flags & HAS_DENSE_GRADIENT)
                       : buckets_result(&reduction->buckets, entry);
    if (entry->tensor) {
      deliver_gradient(reduction, entry->tensor, mean, copies);
    }
  }
  replica->is_unreduced = false;
}

void reduction_finish(GradientReduction *reduction) {
  if (reduction->has_ended) {
    return;
  }
  if (!reduction->is_closed) {
    close_series(reduction);
  }
  size_t mark = pool_mark();
  Copies copies;
  copies.count = 0;
  // Only what has been flushed counts as delivered, but what took a collective must not be repeated.
  for (int position = reduction->delivered; position < reduction->buckets.entry_count; position++) {
    deliver(reduction, position, &copies);
    if (reduction->buckets.entries[position].bucket < 0) {
      copies_flush(&copies);
    }
    reduction->delivered = copies.count == 0 ? position + 1 : reduction->delivered;
  }
  copies_flush(&copies);
  pool_drain(mark);
  // Gradients may share a storage, so their versions are final only now.
  for (int position = 0; position < reduction->buckets.entry_count; position++) {
    const BucketEntry *entry = &reduction->buckets.entries[position];
    if (entry->tensor && entry->replica->kind == REPLICA_PARAMETER) {
      replica_mark_reduced(entry->replica);
    }
  }
  ASSIGN(reduction->losses, NULL);
  reduction->has_ended = true;
  reduction->replicas->is_reducing = false;
  replica_check_conclude(reduction->replicas, &reduction->closing->check);
}

// The error may be about to end the job while the others sleep. So the news leaves with this rank's next call.
void reduction_abandon(GradientReduction *reduction) {
  Replicas *replicas = reduction->replicas;
  if (reduction->has_ended) {
    return;
  }
  reduction->has_ended = true;
  replicas->is_reducing = false;
  ASSIGN(reduction->losses, NULL);
  if (!reduction->is_closed) {
    reduction->failure = closing_call(reduction, CALL_THAT_GIVES_UP, 0);
    collective_start(replicas->group, &reduction->failure);
    ASSIGN(replicas->abandoned, reduction);
  }
}
