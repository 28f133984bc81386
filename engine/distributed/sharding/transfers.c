#include "distributed/sharding/transfers.h"

#include <string.h>

#include "comm/job.h"
#include "comm/progress.h"
#include "comm/tensor_collective.h"
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/linked_copies.h"

Tensor *own_window(const Tensor *whole, Split split) {
  const Partition *partition = split.partition;
  int64_t sizes[MAX_DIMS], start = partition->share ? partition_position(partition, 0) : 0;
  Tensor *window = tensor_window(whole, resized_shape(shape_of(whole), split.dim, partition->share, sizes),
                                 strides_of(whole), start * whole->stride[split.dim]);
  split_assign(&window->split, split);
  return window;
}

Tensor *new_share(const Array *whole, Split split, DType dtype, Device device) {
  Array layout = shard_layout(whole, split.dim, split.partition->share);
  Tensor *share = tensor_with_layout(&layout, dtype, device);
  split_assign(&share->split, split);
  return share;
}

Tensor *in_layout(Tensor *tensor, const Array *layout, DType dtype) {
  storage_wait(tensor->storage);
  if (tensor->dtype == dtype && tensor_has_layout(tensor, layout)) {
    return tensor;
  }
  Tensor *copy = tensor_with_layout(layout, dtype, tensor->device);
  run_copy(copy, tensor);
  return copy;
}

void sign_for_shard(Request *call, const char *verb, const Tensor *whole, const ShardLabel *label) {
  size_t length = strlen(label->name), room = NAME_BYTES - 2 - strlen(verb);
  const char *name = pool_format("%s %s", verb, label->name + (length > room ? length - room : 0));
  Signature named = signature_of(name, whole);
  Signature *signature = &call->signature;
  memcpy(signature->name, named.name, sizeof named.name);
  memcpy(signature->shape, named.shape, sizeof named.shape);
  signature->ndim = named.ndim;
  signature->dtype = named.dtype;
  signature->identity = label->id;
  signature->has_tensor = signature->needs_everyone = signature->on_shard = true;
}

static Tensor *flat(const Tensor *dense) { return tensor_window(dense, INTS(dense->numel), INTS(1), 0); }

static const int64_t *parts_of(const Tensor *whole, Split split) {
  return even_parts(job_world(), split.partition->size, whole->numel / split.partition->size);
}

Request all_gather_request(Tensor *whole, Tensor *share, Split split) {
  Request call = collective_all_gather(job_world(), "gather", flat(whole), flat(share), parts_of(whole, split));
  sign_for_shard(&call, "gather", whole, &split.partition->label);
  return call;
}

Request reduce_scatter_request(Tensor *whole, Tensor *share, Split split) {
  Request call = collective_reduce_scatter(job_world(), "gradient", flat(whole), flat(share), parts_of(whole, split),
                                           REDUCE_OP_MEAN);
  sign_for_shard(&call, "gradient of", whole, &split.partition->label);
  return call;
}

bool transfers_overlap(Device device) {
  return device != DEVICE_CPU || !job_world()->host_transport->keeps_a_core_busy || progress_has_spare_core();
}

void replace_gradient(Tensor *parameter, Tensor *grad, bool has_changed) {
  const Tensor *held = parameter->grad;
  if (held && held != grad && !held->sparse && !held->requires_grad && !tensor_is_exclusive(held)) {
    link_leaf_copy(grad, held);
    if (has_changed) {
      note_linked_change(grad);
    }
  }
  ASSIGN(parameter->grad, grad);
}

void widen_gradient(Tensor *parameter) {
  Tensor *share = parameter->grad;
  if (!is_shard(share)) {
    return;
  }
  require_current(share);
  Array layout = shard_layout(&share->array, share->split.dim, share->split.partition->size);
  Tensor *whole = tensor_with_layout(&layout, share->dtype, share->device);
  storage_wait(share->storage);
  run_fill(whole, 0);
  run_map(FORMULA_mul, dtype_for_arithmetic(share->dtype), own_window(whole, share->split),
          TENSORS(share, tensor_integer(job_launched_size())));
  replace_gradient(parameter, whole, false);
}
