#include "comm/collective.h"

#include <stdlib.h>

#include "comm/progress.h"
#include "comm/stream_check.h"

Request collective_on_host(const Group *group, const char *name, void *data, int64_t count, DType dtype, ReduceOp op) {
  Transfer transfer = {.transport = group->host_transport,
                       .source = data,
                       .destination = data,
                       .count = count,
                       .dtype = dtype,
                       .op = op};
  return (Request){.signature = signature_of(name, NULL), .site = current_call_site(), .transfer = transfer};
}

Request collective_without_data(const Group *group, const char *name) {
  return collective_on_host(group, name, NULL, 0, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
}

void collective_set_part(const Group *group, Request *call, const void *source, int64_t count) {
  call->transfer.op = REDUCE_OP_GATHER;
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
  bool is_all_to_all = transfer->op == REDUCE_OP_ALL_TO_ALL;
  call->signature.bytes = is_all_to_all ? 0 : transfer_bytes(transfer);
  call->signature.payload_dtype = (uint8_t)transfer->dtype;
  call->signature.payload_on_gpu = transfer->transport != group->host_transport;
  call->signature.op = (uint8_t)transfer->op;
  call->signature.scatters = transfer->scatters;
  call->signature.on_split |= is_in_split_rule();
  if (transfer->count > 0 || is_all_to_all) {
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

static uint64_t run_unchecked(Group *group, Request *call) {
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

static void gather_streams(Group *group, const void *own, void *all, int64_t bytes) {
  Request call = collective_on_host(group, "random streams", all, group->size * bytes, DTYPE_UINT8, REDUCE_OP_GATHER);
  collective_set_part(group, &call, own, bytes);
  run_unchecked(group, &call);
}

uint64_t collective_run(Group *group, Request *call) {
  stream_check_begin(group, call);
  uint64_t number = run_unchecked(group, call);
  stream_check_end(group, call, gather_streams);
  return number;
}
