#include "comm/join.h"

#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "comm/job.h"
#include "comm/progress.h"
#include "comm/tensor_collective.h"

static bool (*shadow_hook)(Group *group, const Signature *asked);

void join_set_shadow_hook(bool (*hook)(Group *group, const Signature *asked)) { shadow_hook = hook; }

// ---- Shadowing ----

// The bits of the value that loses every comparison.
static uint64_t neutral_bits(DType dtype, ReduceOp op) {
  static const uint64_t lowest[DTYPE_COUNT] = {
      [DTYPE_INT32] = 0x80000000, [DTYPE_INT64] = 0x8000000000000000, [DTYPE_FLOAT16] = 0xFC00,
      [DTYPE_BFLOAT16] = 0xFF80,  [DTYPE_FLOAT32] = 0xFF800000,       [DTYPE_FLOAT64] = 0xFFF0000000000000};
  static const uint64_t highest[DTYPE_COUNT] = {[DTYPE_BOOL] = 1,
                                                [DTYPE_UINT8] = 0xFF,
                                                [DTYPE_INT32] = 0x7FFFFFFF,
                                                [DTYPE_INT64] = 0x7FFFFFFFFFFFFFFF,
                                                [DTYPE_FLOAT16] = 0x7C00,
                                                [DTYPE_BFLOAT16] = 0x7F80,
                                                [DTYPE_FLOAT32] = 0x7F800000,
                                                [DTYPE_FLOAT64] = 0x7FF0000000000000};
  if (op == REDUCE_OP_MAX) {
    return lowest[dtype];
  }
  return op == REDUCE_OP_MIN ? highest[dtype] : 0;
}

static Tensor *neutral_payload(const Signature *asked, Device device) {
  DType dtype = (DType)asked->payload_dtype;
  int64_t size = dtype_size(dtype), count = asked->bytes / size;
  uint64_t bits = neutral_bits(dtype, (ReduceOp)asked->op);
  Tensor *host = tensor_empty(INTS(count), dtype, DEVICE_CPU);
  if (count > 0) {
    memset(host->data, 0, (size_t)asked->bytes);
  }
  for (int64_t i = 0; bits && i < count; i++) {
    memcpy((char *)host->data + i * size, &bits, (size_t)size);
  }
  if (device == DEVICE_CPU) {
    return host;
  }
  Tensor *payload = tensor_empty(INTS(count), dtype, device);
  if (count > 0) {
    backend_for(device)->upload(payload->data, host->data, asked->bytes);
  }
  return payload;
}

// `listened` has the parts of the ranks that make the call. This rank's part is its window on the payload.
static void take_parts(const Group *group, const Request *listened, Transfer *transfer) {
  const Signature *asked = &listened->signature;
  transfer->parts = listened->shares;
  if (listened->total_share != transfer->count) {
    REQUIRE(asked->has_even_parts,
            "%s needs the rows that a rank holds which is out of data and has joined; all ranks must take every global "
            "batch, so for uneven data give the loader a batch_size",
            asked->name);
    transfer->parts = even_parts(group, asked->shape[0], transfer->count / asked->shape[0]);
  }
  int64_t start = 0;
  for (int rank = 0; rank < group->rank; rank++) {
    start += transfer->parts[rank];
  }
  char *part = (char *)transfer->destination + start * dtype_size(transfer->dtype);
  transfer->scatters = asked->scatters;
  if (asked->scatters) {
    transfer->destination = part;
  } else {
    transfer->source = part;
  }
}

static void shadow_with_neutral_values(Group *group, const Request *listened) {
  const Signature *asked = &listened->signature;
  if (asked->opens_gpu) {
    group_transport(group, device_parse("cuda"), *asked);
    return;
  }
  Tensor *payload = neutral_payload(asked, asked->payload_on_gpu ? group->gpu : DEVICE_CPU);
  Request call = collective_on_tensor(group, asked->name, payload, (ReduceOp)asked->op);
  call.signature = *asked;
  call.transfer.root = asked->root;
  if (asked->op == REDUCE_OP_GATHER || asked->scatters) {
    take_parts(group, listened, &call.transfer);
  }
  // The ranks that made the call report whatever is wrong with it.
  collective_start(group, &call);
  progress_wait(group, &call);
  transfer_conclude(&call.transfer);
  free(call.messages);
}

static ddp_status try_shadow(Group *group, const Request *listened) {
  GUARD_BEGIN;
  if (!shadow_hook || !shadow_hook(group, &listened->signature)) {
    shadow_with_neutral_values(group, listened);
  }
  GUARD_END;
}

// ---- Listening ----

// A listening call is on the heap, because a rank that fails leaves it behind in the group's queue.
typedef struct Listener {
  Request call;
  struct Listener *next;
  int64_t shares[];
} Listener;

static Listener *listeners;

static void free_finished_listeners(void) {
  for (Listener **link = &listeners; *link;) {
    Listener *listener = *link;
    if (listener->call.outcome == OUTCOME_PENDING) {
      link = &listener->next;
    } else {
      *link = listener->next;
      free(listener->call.messages);
      free(listener);
    }
  }
}

static Request *new_listening_call(const Group *group) {
  Listener *listener = checked_calloc(1, sizeof *listener + (size_t)group->size * sizeof(int64_t));
  listener->next = listeners;
  listeners = listener;
  return &listener->call;
}

static void listen_in(Group *group, Request *call, Role role) {
  const char *name = role == ROLE_FAILED ? "an error inside join" : "join (out of data)";
  *call = collective_without_data(group, name);
  call->role = role;
  call->shares = ((Listener *)call)->shares;
  collective_start(group, call);
}

static bool lies_within(const Group *inner, const Group *outer) {
  int found = 0;
  for (int rank = 0; rank < outer->size && found < inner->size; rank++) {
    found += outer->world_ranks[rank] == inner->world_ranks[found];
  }
  return found == inner->size;
}

// The groups in which this rank still listens.
typedef struct ListeningCalls {
  Group **groups;
  Request **calls;
  int count;
} ListeningCalls;

static ListeningCalls start_listening(Group *joined, Role role) {
  free_finished_listeners();
  size_t most = (size_t)job_group_count();
  ListeningCalls listening = {(Group **)pool_allocate(most, sizeof(Group *)),
                              (Request **)pool_allocate(most, sizeof(Request *)), 0};
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    if (lies_within(group, joined)) {
      listening.groups[listening.count] = group;
      listening.calls[listening.count] = new_listening_call(group);
      listen_in(group, listening.calls[listening.count++], role);
    }
  }
  return listening;
}

// Returns why this rank could not take part, or NULL if it did, however that ended.
static const char *shadow(Group *group, const Request *listened) {
  int64_t calls_before = group->traffic.calls;
  group->is_shadowing = true;
  ddp_status status = try_shadow(group, listened);
  group->is_shadowing = false;
  bool has_taken_part = status == DDP_OK || (status == DDP_ERROR && group->traffic.calls > calls_before);
  return has_taken_part ? NULL : pool_format("%s", last_error());
}

static const char *failure_text(const Group *group, const Message *messages) {
  if (!messages) {
    return "a rank raised an error inside it";
  }
  bool *has_failed = pool_allocate((size_t)group->size, sizeof(bool));
  bool has_left_line = false;
  for (int rank = 0; rank < group->size; rank++) {
    has_left_line |= messages[rank].signature.ends_line;
    has_failed[rank] = messages[rank].role == ROLE_FAILED || messages[rank].signature.ends_line;
  }
  return pool_format("%s %s", members_text(has_failed, group->world_ranks, group->size),
                     has_left_line ? "came to the end of the line without joining" : "raised an error inside it");
}

static int shadow_until_all_have_joined(Group *joined) {
  ListeningCalls listening = start_listening(joined, ROLE_JOINED);
  const char *failure = NULL;
  int last_active = 0;
  while (listening.count > 0) {
    int at = progress_wait_for_any(listening.groups, listening.calls, listening.count);
    Group *group = listening.groups[at];
    Request *call = listening.calls[at];
    if (call->outcome == OUTCOME_MUST_SHADOW) {
      failure = failure ? failure : shadow(group, call);
      listen_in(group, call, failure ? ROLE_FAILED : ROLE_JOINED);
      continue;
    }
    if (call->outcome == OUTCOME_MISMATCH && !failure) {
      failure = failure_text(group, call->messages);
    }
    last_active = group == joined ? call->first_active : last_active;
    listening.count--;
    listening.groups[at] = listening.groups[listening.count];
    listening.calls[at] = listening.calls[listening.count];
  }
  REQUIRE(!failure, "%s", failure);
  return last_active;
}

int join_group(Group *group) { return group->size > 1 ? shadow_until_all_have_joined(group) : 0; }

void join_group_after_error(Group *group) {
  if (group->size > 1) {
    start_listening(group, ROLE_FAILED);
    progress_wake();
  }
}
