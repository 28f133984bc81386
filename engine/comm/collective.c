#include "comm/collective.h"

#include <stdlib.h>

#include "comm/progress.h"

static Request request_for(const Group *group, Signature signature, Transfer transfer, Device device) {
  transfer.transport = group->size > 1 ? group_transport(group, device) : NULL;
  return (Request){.signature = signature, .site = current_site(), .transfer = transfer};
}

static Transfer in_place(void *data, int64_t count, DType dtype, Combination combination) {
  return (Transfer){.source = data, .destination = data, .count = count, .dtype = dtype, .combination = combination};
}

Request collective_on_host(const Group *group, const char *name, void *data, int64_t count, DType dtype,
                           Combination combination) {
  return request_for(group, signature_of(name, NULL), in_place(data, count, dtype, combination), DEVICE_CPU);
}

Request collective_on_tensor(const Group *group, const char *name, Tensor *tensor, Combination combination) {
  Transfer transfer = in_place(tensor->data, tensor->numel, tensor->dtype, combination);
  return request_for(group, signature_of(name, tensor), transfer, tensor->device);
}

void collective_set_root(const Group *group, Request *call, int64_t root) {
  REQUIRE(root >= 0 && root < group->size, "root is %lld, but ranks count from 0 to %d", (long long)root,
          group->size - 1);
  call->signature.root = call->transfer.root = (int)root;
}

uint64_t collective_run(Group *group, Request *call) {
  if (group->size == 1) {
    return 0;
  }
  call->signature.bytes = transfer_bytes(&call->transfer);
  transfer_prepare(&call->transfer);
  progress_submit(group, call);
  progress_wait(group, call);
  transfer_conclude(&call->transfer);
  if (call->outcome == OUTCOME_CANCELLED) {
    fail_with(DDP_ERROR, "backward: the gradients were not averaged, because ranks disagreed on a collective in it");
  }
  if (call->outcome == OUTCOME_MISMATCH) {
    REQUIRE(call->messages, "ranks disagree on a collective, and there is no memory left to say how");
    pool_defer(free, call->messages);
    fail_with(DDP_ERROR, "%s", mismatch_report(call->number, call->messages, group->size));
  }
  return call->number;
}
