#include "distributed/replicas.h"

#include <stdlib.h>
#include <string.h>

#include "comm/job.h"
#include "comm/tensor_collective.h"
#include "dispatch/kernel_calls.h"

void replica_drop(Replica *replica) {
  replica->list = NULL;
  release(replica);
}

static void destroy_replicas(void *self) {
  Replicas *replicas = self;
  for (int i = 0; i < replicas->count; i++) {
    replica_drop(replicas->at[i]);
  }
  release(replicas->abandoned);
  release(replicas->check);
  release(replicas->unsynced_losses);
  release(replicas->digest);
  release(replicas->zero_buckets);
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

Replica *replica_of_shard_id(uint64_t id) {
  const Replicas *replicas = replicas_of(job_world());
  int low = 0, high = replicas->count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (replicas->at[middle]->serial < id) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const Tensor *tensor = low < replicas->count ? replica_tensor(replicas->at[low]) : NULL;
  return is_shard(tensor) && tensor->split.partition->label.id == id ? replicas->at[low] : NULL;
}

int outermost_dim(const Tensor *tensor) {
  int dim = -1;
  for (int d = 0; d < tensor->ndim; d++) {
    dim = tensor->shape[d] > 1 && (dim < 0 || tensor->stride[d] > tensor->stride[dim]) ? d : dim;
  }
  return dim;
}

static void note_split(Replica *replica) {
  const Tensor *tensor = replica->tensor;
  if (replica->kind != REPLICA_PARAMETER || replica->options.shard == SHARD_NOTHING ||
      (!is_shard(tensor) && tensor->numel < 2)) {
    split_assign(&replica->split, (Split){0});
    return;
  }
  int dim = is_shard(tensor) ? tensor->split.dim : outermost_dim(tensor);
  const Partition *old = replica->split.partition;
  if (!old || replica->split.dim != dim || old->size != whole_size(tensor, dim)) {
    const Group *group = replica->list->group;
    Partition *partition = partition_even(whole_size(tensor, dim), group->rank, group->size);
    partition->label = (ShardLabel){.name = replica->name, .id = replica->serial};
    split_assign(&replica->split, (Split){partition, dim});
  }
}

void replica_note_form(Replica *replica) {
  const Tensor *tensor = replica->tensor;
  note_split(replica);
  replica->form = tensor->array;
  replica->form.data = NULL;
  replica->device = tensor->device;
  if (is_shard(tensor)) {
    replica->form = shard_layout(&tensor->array, tensor->split.dim, tensor->split.partition->size);
  } else if (!tensor_is_dense(tensor)) {
    int64_t stride = 1;
    for (int d = tensor->ndim - 1; d >= 0; d--) {
      replica->form.stride[d] = stride;
      stride *= tensor->shape[d];
    }
  }
}

void replica_note_change(Replica *replica) {
  const Tensor *tensor = replica->tensor;
  VersionStamp after_step = {replica->seen.data, replica->seen.version + 1};
  bool has_stepped = replica->expects_step && stamp_is_current(after_step, tensor) && tensor->storage->changed_by &&
                     strcmp(tensor->storage->changed_by, "step") == 0;
  replica->is_changed |= !has_stepped && !stamp_is_current(replica->seen, tensor);
  replica->seen = stamp_of(tensor);
  replica->expects_step = false;
}

void replica_mark_equal(Replica *replica) {
  replica->seen = replica->before_reset = stamp_of(replica->tensor);
  replica->is_changed = replica->expects_step = false;
}

bool replica_holds_unreduced(const Replica *replica) {
  const Tensor *tensor = replica->kind == REPLICA_PARAMETER ? replica_tensor(replica) : NULL;
  return tensor && tensor->grad && tensor->device != DEVICE_META &&
         (replica->is_unreduced || (!is_shard(tensor->grad) && tensor->grad->id != replica->reduced_id));
}

void replica_mark_reduced(Replica *replica) {
  const Tensor *grad = replica->tensor->grad;
  replica->reduced_id = grad ? grad->id : 0;
  replica->reduced_version = grad ? grad->storage->version : 0;
  replica->is_unreduced = replica->expects_clipping = false;
}

void broadcast_tensor(Group *group, const char *call_name, Tensor *tensor, int root) {
  storage_wait(tensor->storage);
  Tensor *flat = as_contiguous(tensor);
  Request call = collective_on_tensor(group, call_name, flat, REDUCE_OP_BROADCAST);
  collective_set_root(group, &call, root);
  tensor_begin_sync(tensor);
  collective_run(group, &call);
  if (flat != tensor) {
    run_copy(tensor, flat);
  }
}

// An expanded tensor cannot be written, and a live graph keeps the values that it saved.
static void make_writable(Tensor *tensor) {
  if (tensor->storage->saved_count > 0 || tensor->storage->read_only || !tensor_is_dense(tensor)) {
    Tensor *copy = tensor_empty_like(tensor, tensor->dtype);
    storage_wait(tensor->storage);
    run_copy(copy, tensor);
    tensor_rebind(tensor, copy);
  }
}

void replica_broadcast(Replica *replica, const char *call_name, int root) {
  Tensor *tensor = replica_tensor(replica);
  replica->awaits_sync = false;
  if (tensor ? is_shard(tensor) || tensor->device == DEVICE_META
             : replica->options.shard == SHARD_PARAMETERS && replica->split.partition) {
    return; // There are no copies to make equal.
  }
  size_t mark = pool_mark();
  if (tensor) {
    if (replica->kind != REPLICA_PARAMETER) {
      make_writable(tensor);
    }
    broadcast_tensor(replica->list->group, call_name, tensor, root);
    replica_mark_equal(replica);
  } else {
    Ints shape = {replica->form.shape, replica->form.ndim};
    broadcast_tensor(replica->list->group, call_name, new_zeros(shape, replica->form.dtype, replica->device), root);
  }
  pool_drain(mark);
}

static void destroy_replica(void *self) {
  Replica *replica = self;
  if (replica->kind != REPLICA_PARAMETER) {
    release(replica->tensor);
  }
  release(replica->split.partition);
  free(replica->holders);
  free(replica);
}

void replica_remove_holder(Replica *replica, int64_t model) {
  int kept = 0;
  for (int i = 0; i < replica->holder_count; i++) {
    if (replica->holders[i] != model) {
      replica->holders[kept++] = replica->holders[i];
    }
  }
  replica->holder_count = kept;
}

void replicas_add(Replicas *replicas, Tensor *key, Tensor *tensor, const char *name, ReplicaKind kind,
                  WrapperOptions options, int root) {
  if (replicas->count == replicas->capacity) {
    int capacity = 2 * replicas->capacity + 16;
    replicas->at = (Replica **)checked_realloc((void *)replicas->at, (size_t)capacity, sizeof(Replica *));
    replicas->capacity = capacity;
  }
  Replica *replica = object_new(sizeof *replica, destroy_replica);
  replica->kind = kind;
  replica->tensor = kind == REPLICA_PARAMETER ? tensor : retain(tensor);
  replica->name = intern(name);
  replica->options = options;
  replica->entry = -1;
  const Replica *earlier = replica_of(key);
  replica->holders = checked_calloc((size_t)(earlier ? earlier->holder_count : 0) + 1, sizeof(int64_t));
  if (earlier && earlier->list == replicas) {
    replica->holder_count = earlier->holder_count;
    memcpy(replica->holders, earlier->holders, (size_t)earlier->holder_count * sizeof(int64_t));
    replica_remove_holder(replica, options.model);
    replica->is_unreduced = earlier->is_unreduced;
    replica->holds_part = earlier->holds_part;
    replica->reduced_id = earlier->reduced_id;
    replica->reduced_version = earlier->reduced_version;
  }
  replica->holders[replica->holder_count++] = options.model;
  make_writable(tensor);
  root = tensor->device == DEVICE_META ? KEEPS_OWN_VALUE : root;
  if (root == KEEPS_OWN_VALUE) {
    Request call = collective_without_data(replicas->group, "nn.DDP"); // Its number is the serial.
    collective_run(replicas->group, &call);
  } else {
    broadcast_tensor(replicas->group, "nn.DDP", tensor, root);
  }
  replica->serial = replicas->group->call_count;
  replica->list = replicas;
  replica_note_form(replica);
  if (root == KEEPS_OWN_VALUE) {
    replica->is_changed = true;
  } else {
    replica_mark_equal(replica);
  }
  ASSIGN(key->replica, replica);
  replicas->at[replicas->count++] = retain(replica);
}

static int64_t *paused_models;
static int paused_count;

void set_paused_models(Ints models) {
  paused_models = checked_realloc(paused_models, (size_t)models.count + 1, sizeof *paused_models);
  for (paused_count = 0; paused_count < models.count; paused_count++) {
    paused_models[paused_count] = models.at[paused_count];
  }
}

bool replica_is_paused(const Replica *replica) {
  for (int i = 0; i < paused_count; i++) {
    for (int holder = 0; holder < replica->holder_count; holder++) {
      if (paused_models[i] == replica->holders[holder]) {
        return true;
      }
    }
  }
  return false;
}
