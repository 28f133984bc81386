#include "comm/tensor_collective.h"

#include "comm/gpu_setup.h"

Transport *group_transport(Group *group, Device device, Signature purpose) {
  if (device == DEVICE_CPU) {
    return group->host_transport;
  }
  if (!group->gpu_transport) {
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
