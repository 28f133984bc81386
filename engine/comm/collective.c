#include "comm/collective.h"

#include <stdlib.h>

#include "comm/gpu_transport.h"
#include "comm/progress.h"

static Request request_for(Signature signature, Transfer transfer, Transport *transport) {
  transfer.transport = transport;
  return (Request){.signature = signature, .site = current_site(), .transfer = transfer};
}

static Transfer in_place(void *data, int64_t count, DType dtype, Combination combination) {
  return (Transfer){.source = data, .destination = data, .count = count, .dtype = dtype, .combination = combination};
}

Request collective_on_host(const Group *group, const char *name, void *data, int64_t count, DType dtype,
                           Combination combination) {
  return request_for(signature_of(name, NULL), in_place(data, count, dtype, combination), group->host_transport);
}

Request collective_on_tensor(Group *group, const char *name, Tensor *tensor, Combination combination) {
  Transfer transfer = in_place(tensor->data, tensor->numel, tensor->dtype, combination);
  Signature signature = signature_of(name, tensor);
  return request_for(signature, transfer, group->size > 1 ? group_transport(group, tensor->device, signature) : NULL);
}

void collective_set_part(const Group *group, Request *call, const void *source, int64_t count) {
  call->transfer.combination = COMBINE_GATHER;
  call->transfer.source = source;
  call->share = count;
  call->shares = call->shares ? call->shares : pool_allocate((size_t)group->size, sizeof(int64_t));
  call->transfer.parts = call->shares;
}

void collective_set_root(const Group *group, Request *call, int64_t root) {
  REQUIRE(root == ROOT_FIRST_ACTIVE || (root >= 0 && root < group->size), "root is %lld, but ranks count from 0 to %d",
          (long long)root, group->size - 1);
  call->signature.root = call->transfer.root = (int)root;
}

static uint64_t started;

uint64_t collectives_started(void) { return started; }

void collective_start(Group *group, Request *call) {
  const Transfer *transfer = &call->transfer;
  call->signature.bytes = transfer_bytes(transfer);
  call->signature.payload_dtype = (uint8_t)transfer->dtype;
  call->signature.payload_on_gpu = transfer->transport != group->host_transport;
  call->signature.combination = (uint8_t)transfer->combination;
  if (transfer->count > 0) {
    transfer_prepare(&call->transfer);
  }
  started++;
  progress_submit(group, call);
}

uint64_t collective_conclude(Group *group, Request *call) {
  transfer_conclude(&call->transfer);
  if (call->outcome == OUTCOME_CANCELLED) {
    fail_with(DDP_ERROR, "backward: the gradients were not averaged, because ranks disagreed on a collective in it");
  }
  if (call->outcome == OUTCOME_ROOT_HAS_JOINED) {
    fail_with(DDP_ERROR, "%s: the root, rank %d, is out of data and has joined; send from a rank that is still at work",
              call->signature.name, group->world_ranks[call->signature.root]);
  }
  if (call->outcome == OUTCOME_MISMATCH) {
    REQUIRE(call->messages, "ranks disagree on a collective, and there is no memory left to say how");
    pool_defer(free, call->messages);
    const char *report = mismatch_report(call->number, call->messages, group->world_ranks, group->size);
    call->messages = NULL;
    fail_with(DDP_ERROR, "%s", report);
  }
  return call->number;
}

uint64_t collective_run(Group *group, Request *call) {
  if (group->size == 1) {
    call->total_share = call->share;
    if (call->shares) {
      call->shares[0] = call->share;
    }
    return 0;
  }
  collective_start(group, call);
  progress_wait(group, call);
  return collective_conclude(group, call);
}

Transport *group_transport(Group *group, Device device, Signature purpose) {
  if (device == DEVICE_CPU) {
    return group->host_transport;
  }
  if (!group->gpu_transport) {
    Request call = request_for(purpose, in_place(NULL, 0, DTYPE_UINT8, COMBINE_BITS), group->host_transport);
    call.signature.opens_gpu = call.signature.on_gpu = true;
    collective_run(group, &call);
    // Joined ranks set up like any other, but those calls must not make them count as active.
    bool was_answering = group->is_answering;
    group->is_answering = false;
    group->gpu_transport = gpu_transport_new(group, device);
    group->gpu = device;
    group->is_answering = was_answering;
    call = collective_on_host(group, "the end of setting up cuda", NULL, 0, DTYPE_UINT8, COMBINE_BITS);
    collective_run(group, &call);
  }
  REQUIRE(device == group->gpu, "this rank exchanges tensors on %s, but this one is on %s; use dist.device()",
          device_name(group->gpu), device_name(device));
  return group->gpu_transport;
}
