#include "distributed/gradient_check.h"

#include <string.h>

#include "comm/collective.h"
#include "dispatch/kernel_calls.h"
#include "distributed/negotiation.h"

#define CALL_NAME "the gradient check"

static bool is_clipping(const char *name) { return name && strncmp(name, "clip_grad_", strlen("clip_grad_")) == 0; }

// Whether a live parameter's gradient is known to be the same on all ranks.
static bool is_as_reduced(const Replica *replica) {
  const Tensor *grad = replica->tensor->grad;
  return grad && !replica_holds_unreduced(replica) &&
         (grad->storage->version == replica->reduced_version ||
          (replica->expects_clipping && is_clipping(grad->storage->changed_by)));
}

// NULL for a parameter that is not replicated here just now.
static Replica *synced_replica(const Replicas *replicas, const Tensor *parameter) {
  Replica *replica = parameter_replica(parameter);
  return replica && replica->list == replicas && !replica_is_paused(replica) ? replica : NULL;
}

// The shares of a split gradient are meant to differ.
static Tensor *whole_gradient(const Tensor *parameter) { return is_split(parameter->grad) ? NULL : parameter->grad; }

// Of a shard, ranks compare instead what they have done to it.
static uint64_t shard_digest(const Tensor *grad) {
  return is_shard(grad) ? hash_mix(grad->split.partition->label.id, grad->split.partition->label.changes) : 0;
}

uint64_t gradient_check_digest(Replicas *replicas, Tensors parameters) {
  Tensor **hashed = NULL;
  int count = 0;
  uint64_t with_gradient = 0;
  for (int i = 0; i < parameters.count; i++) {
    Tensor *grad = whole_gradient(parameters.at[i]);
    const Replica *replica = synced_replica(replicas, parameters.at[i]);
    with_gradient += shard_digest(parameters.at[i]->grad);
    if (!grad || (replica && !replica->options.checks_replicas)) {
      continue;
    }
    with_gradient = hash_mix(with_gradient, replica ? replica->serial : 0);
    if (!replica || !(is_as_reduced(replica) || replica_holds_unreduced(replica))) {
      hashed = hashed ? hashed : (Tensor **)pool_allocate((size_t)parameters.count, sizeof(Tensor *));
      hashed[count++] = grad;
    }
  }
  return hash_mix(with_gradient, digest_of_tensors(&replicas->digest, (Tensors){hashed, count}));
}

// In row-major order, since ranks may lay equal gradients out differently.
static uint64_t whole_digest(Replicas *replicas, Tensor *grad) {
  size_t mark = pool_mark();
  storage_wait(grad->storage);
  uint64_t digest = digest_of_tensors(&replicas->digest, TENSORS(grad->sparse ? grad : as_contiguous(grad)));
  pool_drain(mark);
  return digest;
}

bool gradient_check_all(Replicas *replicas, Tensors parameters, Tensor **parameter) {
  Group *group = replicas->group;
  int64_t most = parameters.count;
  Request call = collective_on_host(group, CALL_NAME, &most, 1, DTYPE_INT64, REDUCE_OP_MAX);
  collective_run(group, &call);
  EqualityCheck *checks = pool_allocate((size_t)most + 1, sizeof(EqualityCheck));
  for (int i = 0; i < most; i++) {
    Tensor *grad = i < parameters.count ? whole_gradient(parameters.at[i]) : NULL;
    const Replica *replica = grad ? synced_replica(replicas, parameters.at[i]) : NULL;
    bool is_hashed = grad && (!replica || replica->options.checks_replicas);
    checks[i] = equality_check_of(is_hashed ? whole_digest(replicas, grad) : 0);
    if (i < parameters.count && is_shard(parameters.at[i]->grad)) {
      checks[i] = equality_check_of(shard_digest(parameters.at[i]->grad));
    }
  }
  all_reduce_bits(group, CALL_NAME, checks, (size_t)most * sizeof(EqualityCheck));
  for (int i = 0; i < most; i++) {
    if (equality_check_failed(checks[i])) {
      *parameter = i < parameters.count ? parameters.at[i] : NULL;
      if (*parameter && is_shard((*parameter)->grad)) {
        (*parameter)->grad->split.partition->label.changes = 0; // The next gradient starts afresh.
      }
      return true;
    }
  }
  return false;
}

void gradient_check_note_clipping(Replicas *replicas, Tensors parameters, bool is_alike) {
  // Those that are not clipped may share a storage, and so a version, with those that are.
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    bool is_equal = replica->kind == REPLICA_PARAMETER && replica_tensor(replica) && is_as_reduced(replica);
    if (is_equal) {
      replica_mark_reduced(replica);
    }
    replica->expects_clipping = is_equal;
  }
  for (int i = 0; i < parameters.count; i++) {
    Replica *replica = parameter_replica(parameters.at[i]);
    if (replica && replica->list == replicas) {
      bool stays_equal = is_alike && !replica_is_paused(replica) && !replica_holds_unreduced(replica);
      if (stays_equal) {
        replica_mark_reduced(replica);
      }
      replica->expects_clipping = stays_equal;
    }
  }
}
