#include "parallel/buckets.h"

#include <stdlib.h>

#include "ops/support.h"

enum {
  // On the host, copying more than this costs more than a transfer of its own.
  LARGEST_PACKED_ON_HOST = 64 << 10,
  // The bucket that goes last cannot overlap with backward, so it is kept small.
  LAST_BUCKET_BYTES = 1 << 20,
};

void buckets_reserve(Buckets *buckets, const Replicas *replicas) {
  size_t most = (size_t)replicas->count;
  buckets->passengers = checked_calloc(most, sizeof(Passenger));
  buckets->at = checked_calloc(most, sizeof(Bucket));
  buckets->transfers = checked_calloc(most, sizeof(Transfer));
}

static bool is_averaged(const Replica *replica) {
  return replica->role != DDP_BROADCAST_BUFFER && dtype_is_real(replica->form.dtype);
}

static int open_bucket(Buckets *buckets, Group *group, const Replica *replica) {
  buckets->at[buckets->count].device = replica->device;
  buckets->transfers[buckets->count] = (Transfer){.transport = group_transport(group, replica->device),
                                                  .dtype = replica->form.dtype,
                                                  .combination = is_averaged(replica) ? COMBINE_MEAN : COMBINE_ROOT};
  return buckets->count++;
}

static bool has_room(const Buckets *buckets, int bucket, const Replica *replica, int64_t bytes) {
  int64_t limit = bucket == 0 && replica->bucket_bytes > LAST_BUCKET_BYTES ? LAST_BUCKET_BYTES : replica->bucket_bytes;
  return transfer_bytes(&buckets->transfers[bucket]) + bytes <= limit;
}

static void board(Buckets *buckets, int bucket, Replica *replica) {
  replica->passenger = buckets->passenger_count++;
  Passenger *passenger = &buckets->passengers[replica->passenger];
  *passenger = (Passenger){.replica = replica,
                           .tensor = retain(replica_tensor(replica)),
                           .bucket = bucket,
                           .offset = buckets->transfers[bucket].count,
                           .is_awaited = replica->is_reached,
                           .next = buckets->at[bucket].passengers};
  buckets->at[bucket].passengers = passenger;
  buckets->at[bucket].awaited += passenger->is_awaited;
  buckets->transfers[bucket].count += array_numel(&replica->form);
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
  for (int i = 0; i < buckets->passenger_count; i++) {
    buckets->passengers[i].bucket = buckets->count - 1 - buckets->passengers[i].bucket;
  }
}

void buckets_lay_out(Buckets *buckets, const Replicas *replicas) {
  // For each kind of content, one more than the number of the bucket that is being packed.
  int packing[2][2][DTYPE_COUNT] = {0};
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    replica->passenger = -1;
    if (!replica->must_travel) {
      continue;
    }
    bool on_host = replica->device == DEVICE_CPU;
    int64_t bytes = array_numel(&replica->form) * dtype_size(replica->form.dtype);
    if (on_host && bytes > LARGEST_PACKED_ON_HOST) {
      board(buckets, open_bucket(buckets, replicas->group, replica), replica);
      continue;
    }
    int *open = &packing[is_averaged(replica)][on_host][replica->form.dtype];
    if (*open == 0 || !has_room(buckets, *open - 1, replica, bytes)) {
      *open = open_bucket(buckets, replicas->group, replica) + 1;
    }
    board(buckets, *open - 1, replica);
  }
  reverse(buckets);
}

Tensor *buckets_window(const Buckets *buckets, const Passenger *passenger) {
  const Array *form = &passenger->replica->form;
  return tensor_window(buckets->at[passenger->bucket].flat, (Ints){form->shape, form->ndim},
                       (Ints){form->stride, form->ndim}, passenger->offset);
}

static Tensor *luggage(const Passenger *passenger) {
  bool is_gradient = passenger->tensor && passenger->replica->role == DDP_PARAMETER;
  return is_gradient ? passenger->tensor->grad : passenger->tensor;
}

static bool is_laid_out_like(const Tensor *tensor, const Tensor *window) {
  return tensor->dtype == window->dtype && tensor->device == window->device && tensor_same_layout(tensor, window);
}

void buckets_load(Buckets *buckets, int bucket) {
  Bucket *loading = &buckets->at[bucket];
  Transfer *transfer = &buckets->transfers[bucket];
  ASSIGN(loading->flat, tensor_empty(INTS(transfer->count), transfer->dtype, loading->device));
  transfer->source = transfer->destination = loading->flat->data;
  for (Passenger *passenger = loading->passengers; passenger; passenger = passenger->next) {
    size_t mark = pool_mark();
    Tensor *window = buckets_window(buckets, passenger);
    Tensor *held = luggage(passenger);
    if (held) {
      storage_wait(held->storage);
      passenger->version = held->storage->version;
    }
    if (!held) {
      run_fill(window, 0);
    } else if (!loading->passengers->next && is_laid_out_like(held, window)) {
      ASSIGN(loading->source, held->storage);
      transfer->source = held->data;
    } else {
      run_copy(window, held);
    }
    pool_drain(mark);
  }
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
  for (int i = 0; i < buckets->passenger_count; i++) {
    release(buckets->passengers[i].tensor);
  }
  free(buckets->passengers);
  free(buckets->at);
  free(buckets->transfers);
}
