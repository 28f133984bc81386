#include "distributed/sharding/parameters.h"

#include "core/file_mapping.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"
#include "distributed/negotiation.h"
#include "distributed/sharding/gather.h"
#include "distributed/sharding/gradients.h"
#include "distributed/sharding/transfers.h"

// Whether all ranks have mapped the same values, going by their two ends: the rest is not to be read.
static bool is_mapped_alike(Group *group, const Tensor *parameter) {
  enum { SAMPLE_BYTES = 4096 };
  struct {
    EqualityCheck ends;
    uint64_t is_unmapped;
  } message = {.is_unmapped = !storage_is_mapped(parameter->storage) || parameter->storage->version > 0 ||
                              !tensor_is_dense(parameter)};
  if (!message.is_unmapped) {
    storage_wait(parameter->storage);
    int64_t bytes = tensor_span_bytes(parameter), sampled = bytes < SAMPLE_BYTES ? bytes : SAMPLE_BYTES;
    DigestItem ends[] = {{.data = parameter->data, .bytes = sampled},
                         {.data = (char *)parameter->data + bytes - sampled, .bytes = sampled}};
    message.ends = equality_check_of(digest_on_host(ends, 2));
    tensor_drop_mapped_pages(parameter);
  }
  all_reduce_bits(group, "nn.DDP", &message, sizeof message);
  return !message.is_unmapped && !equality_check_failed(message.ends);
}

static void add_and_cut(Replicas *replicas, Tensor *parameter, const char *name, WrapperOptions options, int root) {
  Group *group = replicas->group;
  int dim = outermost_dim(parameter);
  Split split = {partition_even(parameter->shape[dim], group->rank, group->size), dim};
  Tensor *share = new_share(&parameter->array, split, parameter->dtype, parameter->device);
  link_leaf_copy(share, parameter);
  bool needs_no_values = parameter->device == DEVICE_META || is_mapped_alike(group, parameter);
  replicas_add(replicas, parameter, parameter, name, REPLICA_PARAMETER, options,
               needs_no_values ? KEEPS_OWN_VALUE : root);
  Replica *replica = replica_of(parameter);
  if (root == KEEPS_OWN_VALUE && !needs_no_values) {
    replica->split.partition->label.changes = digest_of_tensors(&replicas->digest, TENSORS(parameter));
  }
  storage_wait(parameter->storage);
  run_copy(share, own_window(parameter, replica->split));
  tensor_rebind(parameter, share);
  split_assign(&parameter->split, replica->split);
  parameter->rewrites++;
}

void replicas_add_parameter(Replicas *replicas, Tensor *parameter, const char *name, WrapperOptions options, int root) {
  if (options.shard != SHARD_NOTHING) {
    scattering_start();
  }
  if (is_shard(parameter->grad) && options.shard < SHARD_GRADIENTS) {
    ASSIGN(parameter->grad, gather_copy(parameter->grad));
  }
  if (is_shard(parameter) && options.shard < SHARD_PARAMETERS) {
    tensor_rebind(parameter, link_leaf_copy(gather_copy(parameter), parameter));
    split_assign(&parameter->split, (Split){0});
  }
  if (options.shard == SHARD_PARAMETERS && !is_shard(parameter) && parameter->numel > 1) {
    add_and_cut(replicas, parameter, name, options, root);
    return;
  }
  replicas_add(replicas, parameter, parameter, name, REPLICA_PARAMETER, options,
               is_shard(parameter) ? KEEPS_OWN_VALUE : root);
  if (is_shard(parameter)) {
    Split split = replica_of(parameter)->split;
    split.partition->label.changes = parameter->split.partition->label.changes;
    split_assign(&parameter->split, split);
  }
}
