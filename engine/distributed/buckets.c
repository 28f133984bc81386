#include "distributed/buckets.h"

#include <stdlib.h>

#include "comm/tensor_collective.h"
#include "dispatch/kernel_calls.h"
#include "distributed/bucket_copies.h"
#include "distributed/sharding/transfers.h"

enum {
  // On the host, copying more than this costs more than a transfer of its own.
  LARGEST_PACKED_ON_HOST = 64 << 10,
  // The bucket that goes last cannot overlap with backward, so it is kept small.
  LAST_BUCKET_BYTES = 1 << 20,
  // Gradients stay in their buckets, and a GPU's kernels read aligned memory faster.
  GPU_ALIGNMENT = 8,
};

void buckets_reserve(Buckets *buckets, const Replicas *replicas) {
  size_t most = (size_t)replicas->count;
  buckets->entries = checked_calloc(most, sizeof(BucketEntry));
  buckets->at = checked_calloc(most, sizeof(Bucket));
  buckets->transfers = checked_calloc(most, sizeof(Transfer));
}

static bool is_averaged(const Replica *replica) {
  return replica->kind != REPLICA_BROADCAST_BUFFER && dtype_is_real(replica->form.dtype);
}

// In float64 the mean of equal float32 values is exact, as it is on two ranks and for narrower ones anyway.
static bool is_widened(const Replica *replica) {
  return replica->kind == REPLICA_MEAN_BUFFER && replica->form.dtype == DTYPE_FLOAT32 &&
         replica->device != DEVICE_CPU && replica->list->group->size > 2;
}

static DType wire_dtype(const Replica *replica) {
  if (is_widened(replica)) {
    return DTYPE_FLOAT64;
  }
  DType own = replica->form.dtype, widest = replica->options.gradient_dtype;
  return replica->kind == REPLICA_PARAMETER && dtype_is_real(own) && dtype_size(widest) < dtype_size(own) ? widest
                                                                                                          : own;
}

static int open_bucket(Buckets *buckets, Group *group, const Replica *replica) {
  buckets->at[buckets->count].device = replica->device;
  buckets->at[buckets->count].dtype = replica->form.dtype;
  Transport *transport = group_transport(group, replica->device, signature_of("backward", NULL));
  buckets->transfers[buckets->count] = (Transfer){.transport = transport,
                                                  .dtype = wire_dtype(replica),
                                                  .op = is_averaged(replica) ? REDUCE_OP_MEAN : REDUCE_OP_BROADCAST,
                                                  .root = group->first_active};
  return buckets->count++;
}

static bool has_room(const Buckets *buckets, int bucket, const Replica *replica, int64_t bytes) {
  int64_t limit = replica->options.bucket_bytes;
  limit = bucket == 0 && limit > LAST_BUCKET_BYTES ? LAST_BUCKET_BYTES : limit;
  return buckets->transfers[bucket].dtype == wire_dtype(replica) &&
         transfer_bytes(&buckets->transfers[bucket]) + bytes <= limit;
}

static void add_entry(Buckets *buckets, int bucket, Replica *replica) {
  replica->entry = buckets->entry_count++;
  BucketEntry *entry = &buckets->entries[replica->entry];
  *entry = (BucketEntry){.replica = replica, .tensor = retain(replica_tensor(replica)), .bucket = bucket};
  if (bucket < 0) {
    return;
  }
  int64_t alignment = replica->device == DEVICE_CPU ? 1 : GPU_ALIGNMENT;
  entry->offset = (buckets->transfers[bucket].count + alignment - 1) / alignment * alignment;
  entry->is_awaited = replica->is_reached;
  entry->next = buckets->at[bucket].entries;
  buckets->at[bucket].entries = entry;
  buckets->at[bucket].awaited += entry->is_awaited;
  buckets->transfers[bucket].count = entry->offset + array_numel(&replica->form);
}

static void reverse(Buckets *buckets) {
  for (int low = 0, high = buckets->count - 1; low < high; low++, high--) {
    Bucket bucket = buckets->at[low];
    buckets->at[low] = buckets->at[high];
    buckets->at[high] = bucket;
    Transfer transfer = buckets->transfers[low];
    buckets->transfers[low] = buckets->transfers[high];
    buckets->transfers[high] = transfer;
  }
  for (int i = 0; i < buckets->entry_count; i++) {
    int bucket = buckets->entries[i].bucket;
    buckets->entries[i].bucket = bucket < 0 ? bucket : buckets->count - 1 - bucket;
  }
}

static int first_late(const Buckets *buckets, const Replicas *replicas) {
  int first = buckets->count;
  while (first > 0 && buckets->transfers[first - 1].transport &&
         buckets->transfers[first - 1].transport->keeps_a_core_busy &&
         (replicas->lacks_spare_core || first == buckets->count)) {
    first--;
  }
  return first;
}

void buckets_lay_out(Buckets *buckets, const Replicas *replicas) {
  // For each kind of content, one more than the number of the bucket that is being packed.
  int packing[3][2][DTYPE_COUNT] = {0};
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    replica->entry = -1;
    if (!replica->is_sent) {
      continue;
    }
    if (replica->may_be_sparse) {
      add_entry(buckets, -1, replica);
      continue;
    }
    bool on_host = replica->device == DEVICE_CPU;
    int64_t bytes = array_numel(&replica->form) * dtype_size(wire_dtype(replica));
    if (on_host && bytes > LARGEST_PACKED_ON_HOST) {
      add_entry(buckets, open_bucket(buckets, replicas->group, replica), replica);
      continue;
    }
    int *open = &packing[is_averaged(replica) + is_widened(replica)][on_host][replica->form.dtype];
    if (*open == 0 || !has_room(buckets, *open - 1, replica, bytes)) {
      *open = open_bucket(buckets, replicas->group, replica) + 1;
    }
    add_entry(buckets, *open - 1, replica);
  }
  reverse(buckets);
  buckets->first_late = first_late(buckets, replicas);
}

static Tensor *window_of(const Buckets *buckets, const BucketEntry *entry) {
  const Array *form = &entry->replica->form;
  return tensor_window(buckets->at[entry->bucket].flat, (Ints){form->shape, form->ndim},
                       (Ints){form->stride, form->ndim}, entry->offset);
}

Tensor *buckets_result(Buckets *buckets, const BucketEntry *entry) {
  Bucket *bucket = &buckets->at[entry->bucket];
  ASSIGN(bucket->flat, as_dtype(bucket->flat, bucket->dtype));
  return window_of(buckets, entry);
}

static Tensor *tensor_to_send(const BucketEntry *entry) {
  bool is_gradient = entry->tensor && entry->replica->kind == REPLICA_PARAMETER;
  if (is_gradient) {
    widen_gradient(entry->tensor);
  }
  return is_gradient ? entry->tensor->grad : entry->tensor;
}

static bool is_laid_out_like(const Tensor *tensor, const Tensor *window) {
  return tensor->dtype == window->dtype && tensor->device == window->device && tensor_same_layout(tensor, window);
}

// A lone gradient that nothing else can see becomes the bucket itself. Returns NULL for any other content.
static Tensor *gradient_as_bucket(const Bucket *bucket, const Transfer *transfer) {
  const BucketEntry *entry = bucket->entries;
  const Array *form = &entry->replica->form;
  const Tensor *grad = entry->next || entry->replica->kind != REPLICA_PARAMETER ? NULL : tensor_to_send(entry);
  bool fits = grad && !grad->requires_grad && tensor_is_exclusive(grad) && grad->dtype == transfer->dtype &&
              grad->device == bucket->device && ints_equal(shape_of(grad), (Ints){form->shape, form->ndim});
  for (int d = 0; fits && d < form->ndim; d++) {
    fits = form->shape[d] == 1 || grad->stride[d] == form->stride[d];
  }
  return fits ? tensor_window(grad, INTS(transfer->count), INTS(1), 0) : NULL;
}

void buckets_load(Buckets *buckets, int bucket) {
  Bucket *loading = &buckets->at[bucket];
  Transfer *transfer = &buckets->transfers[bucket];
  Tensor *gradient = bucket >= buckets->first_late ? gradient_as_bucket(loading, transfer) : NULL;
  // Copies share a launch only within a dtype, or to a narrow one. So a wider bucket is converted once it is full.
  DType packed = dtype_size(transfer->dtype) > dtype_size(loading->dtype) ? loading->dtype : transfer->dtype;
  ASSIGN(loading->flat, gradient ? gradient : tensor_empty(INTS(transfer->count), packed, loading->device));
  transfer->source = transfer->destination = loading->flat->data;
  size_t mark = pool_mark();
  Copies copies;
  copies.count = 0;
  int64_t end = transfer->count; // The list starts with the last entry.
  for (BucketEntry *entry = loading->entries; entry; entry = entry->next) {
    Tensor *window = window_of(buckets, entry);
    Tensor *held = tensor_to_send(entry);
    if (held) {
      storage_wait(held->storage);
      entry->version = held->storage->version;
    }
    if (held && !loading->entries->next && packed == transfer->dtype && is_laid_out_like(held, window)) {
      ASSIGN(loading->source, held->storage);
      transfer->source = held->data;
    } else {
      copies_add(&copies, window, held, end - entry->offset - window->numel);
    }
    end = entry->offset;
  }
  copies_flush(&copies);
  if (packed != transfer->dtype) {
    ASSIGN(loading->flat, as_dtype(loading->flat, transfer->dtype));
    transfer->source = transfer->destination = loading->flat->data;
  }
  pool_drain(mark);
  transfer_prepare(transfer);
}

void buckets_conclude(Buckets *buckets) {
  for (int i = 0; i < buckets->count; i++) {
    transfer_conclude(&buckets->transfers[i]);
    ASSIGN(buckets->at[i].source, NULL);
  }
}

void buckets_free(Buckets *buckets) {
  buckets_conclude(buckets);
  for (int i = 0; i < buckets->count; i++) {
    release(buckets->at[i].flat);
  }
  for (int i = 0; i < buckets->entry_count; i++) {
    release(buckets->entries[i].tensor);
  }
  free(buckets->entries);
  free(buckets->at);
  free(buckets->transfers);
}
