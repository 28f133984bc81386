#include "parallel/replicas.h"

#include <stdlib.h>

#include "comm/collective.h"
#include "ops/support.h"

// A rank's word on one tensor. Words are or-ed, so a fingerprint overlaps its complement only if ranks differ in it.
enum { WANTS_TO_TRAVEL = 1, IS_ALIVE = 2, IS_GONE = 4, FLAG_BITS = 8, FINGERPRINT_BITS = 28 };
static const uint64_t FINGERPRINT_MASK = (UINT64_C(1) << FINGERPRINT_BITS) - 1;

static void destroy_replicas(void *self) {
  Replicas *replicas = self;
  for (int i = 0; i < replicas->count; i++) {
    release(replicas->at[i]);
  }
  release(replicas->abandoned);
  free((void *)replicas->at);
  free(replicas);
}

Replicas *replicas_of(Group *group) {
  if (!group->reducer) {
    Replicas *replicas = object_new(sizeof *replicas, destroy_replicas);
    replicas->group = group;
    group->reducer = retain(replicas);
  }
  return (Replicas *)group->reducer;
}

void replica_mark_synced(Replica *replica) {
  replica->synced_data = replica->tensor->data;
  replica->synced_version = replica->tensor->storage->version;
}

static void note_form(Replica *replica, const Tensor *tensor) {
  replica->form = tensor->array;
  replica->form.data = NULL;
  replica->device = tensor->device;
  if (!tensor_is_dense(tensor)) {
    int64_t stride = 1;
    for (int d = tensor->ndim - 1; d >= 0; d--) {
      replica->form.stride[d] = stride;
      stride *= tensor->shape[d];
    }
  }
}

static void take_value_of_rank_0(Group *group, Tensor *tensor) {
  storage_wait(tensor->storage);
  bool is_direct = tensor_is_contiguous(tensor);
  Tensor *flat = as_contiguous(tensor);
  Request call = collective_on_tensor(group, "nn.DDP", flat, COMBINE_ROOT);
  collective_set_root(group, &call, 0);
  if (!is_direct && !tensor_is_dense(tensor)) {
    // An expanded tensor cannot be written, so it gets memory of its own.
    tensor_rebind(tensor, flat);
    is_direct = true;
  }
  tensor_begin_change(tensor);
  collective_run(group, &call);
  if (!is_direct) {
    run_copy(tensor, flat);
  }
}

void replicas_add(Replicas *replicas, Tensor *tensor, const char *name, ddp_replica_role role, int64_t bucket_bytes) {
  if (replicas->count == replicas->capacity) {
    int capacity = 2 * replicas->capacity + 16;
    replicas->at = (Replica **)checked_realloc((void *)replicas->at, (size_t)capacity, sizeof(Replica *));
    replicas->capacity = capacity;
  }
  Replica *replica = object_new(sizeof *replica, free);
  replica->tensor = tensor;
  replica->name = intern(name);
  replica->role = role;
  replica->bucket_bytes = bucket_bytes;
  replica->is_unreduced = true;
  replica->passenger = -1;
  take_value_of_rank_0(replicas->group, tensor);
  note_form(replica, tensor);
  replica_mark_synced(replica);
  ASSIGN(tensor->replica, replica);
  replicas->at[replicas->count++] = retain(replica);
}

static uint64_t mix(uint64_t hash, int64_t value) {
  uint64_t mixed = (hash + (uint64_t)value + 1) * UINT64_C(0x9E3779B97F4A7C15);
  return mixed ^ (mixed >> 32);
}

static uint64_t fingerprint(const Replica *replica) {
  const Array *form = &replica->form;
  uint64_t hash = mix(mix(0, form->dtype), replica->device == DEVICE_CPU);
  for (int d = 0; d < form->ndim; d++) {
    hash = mix(mix(hash, form->shape[d]), form->shape[d] > 1 ? form->stride[d] : 0);
  }
  return hash & FINGERPRINT_MASK;
}

static bool wants_to_travel(const Replica *replica, const Tensor *tensor) {
  if (replica->role == DDP_PARAMETER) {
    return replica->is_reached || (replica->is_unreduced && tensor->grad);
  }
  return tensor->data != replica->synced_data || tensor->storage->version != replica->synced_version;
}

static uint64_t own_word(Replica *replica) {
  const Tensor *tensor = replica_tensor(replica);
  uint64_t flags = IS_GONE;
  if (tensor) {
    note_form(replica, tensor);
    flags = IS_ALIVE | (wants_to_travel(replica, tensor) ? WANTS_TO_TRAVEL : 0);
  }
  uint64_t print = fingerprint(replica);
  return flags | print << FLAG_BITS | (print ^ FINGERPRINT_MASK) << (FLAG_BITS + FINGERPRINT_BITS);
}

static bool forms_differ(uint64_t word) { return (word >> FLAG_BITS) & (word >> (FLAG_BITS + FINGERPRINT_BITS)); }

uint64_t replicas_take_census(Replicas *replicas) {
  uint64_t *words = pool_allocate((size_t)replicas->count, sizeof *words);
  for (int i = 0; i < replicas->count; i++) {
    words[i] = own_word(replicas->at[i]);
  }
  Request call = collective_on_host(replicas->group, "backward", words, replicas->count, DTYPE_INT64, COMBINE_BITS);
  uint64_t number = collective_run(replicas->group, &call);
  ASSIGN(replicas->abandoned, NULL);

  const Replica *different = NULL;
  int kept = 0;
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    if (!(words[i] & IS_ALIVE)) {
      release(replica);
      continue;
    }
    // A missing gradient counts as zero, but nothing can stand in for a missing buffer.
    replica->must_travel = (words[i] & WANTS_TO_TRAVEL) && (replica->role == DDP_PARAMETER || !(words[i] & IS_GONE));
    if (!different && replica->must_travel && forms_differ(words[i])) {
      different = replica;
    }
    replicas->at[kept++] = replica;
  }
  replicas->count = kept;
  if (different) {
    fail_with(DDP_ERROR,
              "backward: ranks differ in the dtype, shape, device or memory layout of %s, which on rank %d is %s %s on "
              "%s; convert a wrapped model in the same way on every rank",
              different->name, replicas->group->rank, dtype_name(different->form.dtype),
              ints_text((Ints){different->form.shape, different->form.ndim}), device_name(different->device));
  }
  return number;
}
