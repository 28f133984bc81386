#include "comm/tensor_collective.h"

#include <xxhash.h>

#include "backend/devices.h"
#include "comm/gpu_setup.h"

Transport *group_transport(Group *group, Device device, Signature purpose) {
  if (device == DEVICE_CPU) {
    return group->host_transport;
  }
  REQUIRE(device != DEVICE_META, "a tensor on \"meta\" has no values to send to other ranks");
  if (!group->gpu_transport && group->parent) {
    group->gpu_transport = gpu_transport_for_channel(group, device);
    group->gpu = device;
  } else if (!group->gpu_transport) {
    Request call = collective_without_data(group, purpose.name);
    call.signature = purpose;
    call.signature.opens_gpu = call.signature.on_gpu = true;
    collective_run(group, &call);
    // Joined ranks set up like any other, but those calls must not make them count as active.
    bool was_shadowing = group->is_shadowing;
    group->is_shadowing = false;
    group->gpu_transport = gpu_transport_open(group, device);
    group->gpu = device;
    group->is_shadowing = was_shadowing;
    call = collective_without_data(group, "the end of setting up cuda");
    collective_run(group, &call);
  }
  REQUIRE(device == group->gpu, "this rank exchanges tensors on %s, but this one is on %s; use dist.device()",
          device_name(group->gpu), device_name(device));
  return group->gpu_transport;
}

Request collective_on_tensor(Group *group, const char *name, Tensor *tensor, ReduceOp op) {
  Request call = collective_on_host(group, name, tensor->data, tensor->numel, tensor->dtype, op);
  call.signature = signature_of(name, tensor);
  call.transfer.transport = group->size > 1 ? group_transport(group, tensor->device, call.signature) : NULL;
  return call;
}

int64_t *even_parts(const Group *group, int64_t rows, int64_t row_length) {
  int64_t *parts = pool_allocate((size_t)group->size, sizeof(int64_t));
  for (int rank = 0; rank < group->size; rank++) {
    parts[rank] = (rows / group->size + (rank < rows % group->size)) * row_length;
  }
  return parts;
}

static void copy_if_alone(const Group *group, Tensor *to, Tensor *from) {
  if (group->size == 1 && to->data != from->data && to->numel > 0) {
    Array output = {.data = to->data, .dtype = to->dtype, .ndim = 1, .shape = {to->numel}, .stride = {1}};
    Map map = {FORMULA_copy, dtype_for_arithmetic(to->dtype), &output, 1, {{.array = output}}};
    map.inputs[0].array.data = from->data;
    backend_for(to->device)->map(&map);
  }
}

static Request call_with_parts(Group *group, const char *name, Tensor *whole, const int64_t *parts, ReduceOp op) {
  Request call = collective_on_tensor(group, name, whole, op);
  call.transfer.parts = parts;
  call.share = parts[group->rank];
  call.signature.parts_hash = XXH3_64bits(parts, (size_t)group->size * sizeof *parts);
  return call;
}

Request collective_all_gather(Group *group, const char *name, Tensor *whole, Tensor *part, const int64_t *parts) {
  Request call = call_with_parts(group, name, whole, parts, REDUCE_OP_GATHER);
  call.transfer.source = part->data;
  copy_if_alone(group, whole, part);
  return call;
}

Request collective_reduce_scatter(Group *group, const char *name, Tensor *whole, Tensor *part, const int64_t *parts,
                                  ReduceOp op) {
  Request call = call_with_parts(group, name, whole, parts, op);
  call.transfer.destination = part->data;
  call.transfer.scatters = true;
  copy_if_alone(group, part, whole);
  return call;
}

Request collective_all_to_all(Group *group, const char *name, Tensor *sent, const int64_t *parts, Tensor *received,
                              const int64_t *received_parts) {
  Request call = collective_on_tensor(group, name, sent, REDUCE_OP_ALL_TO_ALL);
  call.signature.shape[0] = -1;
  call.signature.needs_everyone = true;
  call.transfer.destination = received->data;
  call.transfer.count = sent->numel - parts[group->rank];
  call.transfer.parts = parts;
  call.transfer.received_parts = received_parts;
  for (int rank = 0; rank < group->size; rank++) {
    call.share = parts[rank] > call.share ? parts[rank] : call.share;
  }
  copy_if_alone(group, received, sent);
  return call;
}
