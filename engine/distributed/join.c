#include "distributed/join.h"

#include <stdlib.h>
#include <string.h>

#include "comm/progress.h"
#include "comm/tensor_collective.h"
#include "dispatch/kernel_calls.h"
#include "distributed/collectives/collectives.h"
#include "distributed/replica_check.h"

#define CALL_THAT_ANNOUNCES "buckets of backward"
#define CALL_THAT_CATCHES_UP "end of join"

Tensor *no_rows_like(const Replica *replica) {
  Array form = replica->form;
  form.shape[0] = 0;
  return tensor_sparse((Ints){replica->form.shape, form.ndim}, tensor_empty(INTS(0), DTYPE_INT64, replica->device),
                       tensor_empty((Ints){form.shape, form.ndim}, form.dtype, replica->device));
}

static void broadcast_bytes(Group *group, const char *name, void *data, size_t bytes, int root) {
  Request call = collective_on_host(group, name, data, (int64_t)bytes, DTYPE_UINT8, REDUCE_OP_BROADCAST);
  collective_set_root(group, &call, root);
  collective_run(group, &call);
}

// ---- Reductions ----

typedef struct BucketSpec {
  int64_t count;
  int32_t dtype, op, root, on_host;
} BucketSpec;

void join_announce_buckets(Group *group, const Buckets *buckets) {
  if (group->active_count == group->size) {
    return;
  }
  BucketSpec *specs = pool_allocate((size_t)buckets->count + 1, sizeof(BucketSpec));
  for (int i = 0; i < buckets->count; i++) {
    const Transfer *transfer = &buckets->transfers[i];
    specs[i] = (BucketSpec){transfer->count, transfer->dtype, transfer->op, transfer->root,
                            buckets->at[i].device == DEVICE_CPU};
  }
  broadcast_bytes(group, CALL_THAT_ANNOUNCES, specs, (size_t)buckets->count * sizeof(BucketSpec), ROOT_FIRST_ACTIVE);
}

// A joined rank's sequence: buckets without entries.
typedef struct ZeroBuckets {
  Object object;
  Buckets buckets;
  BucketSequence sequence;
} ZeroBuckets;

static void destroy_zero_buckets(void *self) {
  buckets_free(&((ZeroBuckets *)self)->buckets);
  free(self);
}

static void open_series_of_zeros(Replicas *replicas, const Signature *asked) {
  Group *group = replicas->group;
  size_t count = (size_t)asked->bytes / sizeof(BucketSpec);
  BucketSpec *specs = pool_allocate(count + 1, sizeof(BucketSpec));
  broadcast_bytes(group, CALL_THAT_ANNOUNCES, specs, (size_t)asked->bytes, ROOT_FIRST_ACTIVE);

  ZeroBuckets *zero_buckets = object_new(sizeof *zero_buckets, destroy_zero_buckets);
  Buckets *buckets = &zero_buckets->buckets;
  buckets->at = checked_calloc(count + 1, sizeof(Bucket));
  buckets->transfers = checked_calloc(count + 1, sizeof(Transfer));
  for (const BucketSpec *spec = specs; spec < specs + count; spec++) {
    Device device = spec->on_host ? DEVICE_CPU : group->gpu;
    Tensor *zeros = new_zeros(INTS(spec->count), (DType)spec->dtype, device);
    Transfer *transfer = &buckets->transfers[buckets->count];
    buckets->at[buckets->count++].flat = retain(zeros);
    *transfer = (Transfer){.transport = group_transport(group, device, *asked),
                           .source = zeros->data,
                           .destination = zeros->data,
                           .count = spec->count,
                           .dtype = zeros->dtype,
                           .op = (ReduceOp)spec->op,
                           .root = spec->root};
    transfer_prepare(transfer);
  }
  zero_buckets->sequence.transfers = buckets->transfers;
  progress_open_sequence(group, &zero_buckets->sequence);
  zero_buckets->sequence.ready = buckets->count;
  ASSIGN(replicas->zero_buckets, zero_buckets);
  replicas->has_missed_reduction = true;
}

static void close_series_of_zeros(Replicas *replicas, const Signature *asked) {
  void *zeros = pool_allocate((size_t)asked->bytes + 1, 1);
  Request call =
      collective_on_host(replicas->group, asked->name, zeros, asked->bytes, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
  call.closes = &((ZeroBuckets *)replicas->zero_buckets)->sequence;
  collective_run(replicas->group, &call);
  ASSIGN(replicas->zero_buckets, NULL);
}

bool join_answer_reduction(Group *group, const Signature *asked) {
  Replicas *replicas = replicas_of(group);
  const ZeroBuckets *zero_buckets = (const ZeroBuckets *)replicas->zero_buckets;
  replicas->missed_calls++;
  if (strcmp(asked->name, CALL_THAT_ANNOUNCES) == 0) {
    open_series_of_zeros(replicas, asked);
    return true;
  }
  bool closes = strcmp(asked->name, CALL_THAT_CLOSES) == 0 || strcmp(asked->name, CALL_THAT_GIVES_UP) == 0;
  if (closes && zero_buckets && !zero_buckets->sequence.is_over) {
    close_series_of_zeros(replicas, asked);
    return true;
  }
  return false;
}

// ---- Catching up ----

// What the ranks or together about each of the root's replicas.
enum {
  IS_UNKNOWN = 1,
  IS_UNREDUCED = 2,
  ROOT_HAS_IT = 4,
  ROOT_HAS_GRADIENT = 8,
  ROOT_GRADIENT_IS_SPARSE = 16,
  GRADIENT_WAS_MISSED = 32,
};

static bool has_nonzero(Tensor *grad) {
  return read_number(OP(to, OP(any, OP(ne, grad->sparse ? grad->sparse->values : grad, 0)), DTYPE_FLOAT32)) != 0;
}

static uint8_t own_flags(Replica *replica, bool is_root) {
  Tensor *tensor = replica_tensor(replica);
  if (!tensor) {
    return 0;
  }
  replica_note_form(replica);
  // The others have moved on from whatever gradients this rank still holds.
  int missed = 0;
  if (replica->list->has_missed_reduction && replica->kind == REPLICA_PARAMETER) {
    missed = replica_holds_unreduced(replica) && has_nonzero(tensor->grad) ? GRADIENT_WAS_MISSED : 0;
    ASSIGN(tensor->grad, NULL);
  }
  int of_root = ROOT_HAS_IT;
  if (tensor->grad) {
    of_root |= ROOT_HAS_GRADIENT | (tensor->grad->sparse ? ROOT_GRADIENT_IS_SPARSE : 0);
  }
  return (uint8_t)(missed | (replica_holds_unreduced(replica) ? IS_UNREDUCED : 0) | (is_root ? of_root : 0));
}

// Keeps the replicas that every rank lists, and returns their flags.
static const uint8_t *unite_lists(Replicas *replicas, int root, bool with_flags) {
  Group *group = replicas->group;
  int64_t count = replicas->count;
  broadcast_bytes(group, CALL_THAT_CATCHES_UP, &count, sizeof count, root);
  uint64_t *serials = pool_allocate((size_t)count + 1, sizeof *serials);
  for (int i = 0; group->rank == root && i < count; i++) {
    serials[i] = replicas->at[i]->serial;
  }
  broadcast_bytes(group, CALL_THAT_CATCHES_UP, serials, (size_t)count * sizeof *serials, root);

  uint8_t *flags = pool_allocate((size_t)count + 1, 1);
  for (int i = 0, own = 0; i < count; i++) {
    while (own < replicas->count && replicas->at[own]->serial < serials[i]) {
      own++;
    }
    bool is_known = own < replicas->count && replicas->at[own]->serial == serials[i];
    if (!is_known) {
      flags[i] = IS_UNKNOWN;
    } else if (with_flags) {
      flags[i] = own_flags(replicas->at[own], group->rank == root);
    }
  }
  all_reduce_bits(group, CALL_THAT_CATCHES_UP, flags, (size_t)count);

  int kept = 0;
  for (int i = 0, own = 0; own < replicas->count; own++) {
    Replica *replica = replicas->at[own];
    while (i < count && serials[i] < replica->serial) {
      i++;
    }
    if (i < count && serials[i] == replica->serial && !(flags[i] & IS_UNKNOWN)) {
      flags[kept] = flags[i];
      replicas->at[kept++] = replica;
    } else {
      replica_drop(replica);
    }
  }
  replicas->count = kept;
  return flags;
}

void join_keep_common_replicas(Replicas *replicas) { unite_lists(replicas, 0, false); }

static Tensor *gradient_of_root(const Replica *replica, uint8_t flags, int root) {
  Group *group = replica->list->group;
  Tensor *given = group->rank == root ? replica->tensor->grad : NULL;
  if (flags & ROOT_GRADIENT_IS_SPARSE) {
    return sparse_over_ranks(group, CALL_THAT_CATCHES_UP, given ? given : no_rows_like(replica), REDUCE_OP_SUM);
  }
  Tensor *grad = new_zeros((Ints){replica->form.shape, replica->form.ndim}, replica->form.dtype, replica->device);
  if (given) {
    storage_wait(given->storage);
    run_copy(grad, given);
  }
  broadcast_tensor(group, CALL_THAT_CATCHES_UP, grad, root);
  return grad;
}

const char *join_catch_up(Replicas *replicas, int root) {
  const char *missed = NULL;
  const uint8_t *flags = unite_lists(replicas, root, true);
  replicas->has_missed_reduction = false;
  replicas->missed_calls = 0;
  replica_check_restart(replicas);
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    if (replica->split.partition) {
      continue; // It is sharded, so nothing can have stepped it.
    }
    if (!missed && (flags[i] & GRADIENT_WAS_MISSED)) {
      missed = replica->name;
    }
    if (flags[i] & ROOT_HAS_IT) {
      replica_broadcast(replica, CALL_THAT_CATCHES_UP, root);
    }
    // Gradients that are still being accumulated stay each rank's own, for the next reduction.
    if (replica->kind != REPLICA_PARAMETER || !(flags[i] & ROOT_HAS_IT) || (flags[i] & IS_UNREDUCED)) {
      continue;
    }
    size_t mark = pool_mark();
    Tensor *grad = flags[i] & ROOT_HAS_GRADIENT ? gradient_of_root(replica, flags[i], root) : NULL;
    if (replica_tensor(replica) && replicas->group->rank != root) {
      ASSIGN(replica->tensor->grad, grad);
      replica_mark_reduced(replica);
    }
    pool_drain(mark);
  }
  return missed;
}
