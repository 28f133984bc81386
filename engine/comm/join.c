#include "comm/join.h"

#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "comm/collective.h"
#include "comm/job.h"
#include "comm/progress.h"

static bool (*answer_from_above)(Group *group, const Signature *asked);

void join_set_answerer(bool (*answerer)(Group *group, const Signature *asked)) { answer_from_above = answerer; }

// ---- Answers ----

// The bits of the value that loses every comparison.
static uint64_t neutral_bits(DType dtype, Combination combination) {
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
  if (combination == COMBINE_MAX) {
    return lowest[dtype];
  }
  return combination == COMBINE_MIN ? highest[dtype] : 0;
}

static Tensor *neutral_payload(const Signature *asked, Device device) {
  DType dtype = (DType)asked->payload_dtype;
  int64_t size = dtype_size(dtype), count = asked->bytes / size;
  uint64_t bits = neutral_bits(dtype, (Combination)asked->combination);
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

static void answer_neutrally(Group *group, const Signature *asked) {
  if (asked->opens_gpu) {
    group_transport(group, device_parse("cuda"), *asked);
    return;
  }
  Tensor *payload = neutral_payload(asked, asked->payload_on_gpu ? group->gpu : DEVICE_CPU);
  Request call = collective_on_tensor(group, asked->name, payload, (Combination)asked->combination);
  call.signature = *asked;
  call.transfer.root = asked->root;
  if (asked->combination == COMBINE_GATHER) {
    collective_set_part(group, &call, payload->data, 0);
  }
  // The ranks that made the call report whatever is wrong with it.
  collective_start(group, &call);
  progress_wait(group, &call);
  transfer_conclude(&call.transfer);
  free(call.messages);
}

static ddp_status try_answer(Group *group, const Signature *asked) {
  GUARD_BEGIN;
  if (!answer_from_above || !answer_from_above(group, asked)) {
    answer_neutrally(group, asked);
  }
  GUARD_END;
}

// ---- Listening ----

// A listening call is on the heap, because a rank that fails leaves it behind in the group's queue.
typedef struct Listener {
  Request call;
  struct Listener *next;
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

static Request *new_listening_call(void) {
  Listener *listener = checked_calloc(1, sizeof *listener);
  listener->next = listeners;
  listeners = listener;
  return &listener->call;
}

static void listen_in(Group *group, Request *call, Role role) {
  const char *name = role == ROLE_FAILED ? "an error inside join" : "join (out of data)";
  *call = collective_on_host(group, name, NULL, 0, DTYPE_UINT8, COMBINE_BITS);
  call->role = role;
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
typedef struct Audience {
  Group **groups;
  Request **calls;
  int count;
} Audience;

static Audience start_listening(Group *joined, Role role) {
  free_finished_listeners();
  size_t most = 0;
  for (const Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    most++;
  }
  Audience audience = {(Group **)pool_allocate(most, sizeof(Group *)),
                       (Request **)pool_allocate(most, sizeof(Request *)), 0};
  for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    if (lies_within(group, joined)) {
      audience.groups[audience.count] = group;
      audience.calls[audience.count] = new_listening_call();
      listen_in(group, audience.calls[audience.count++], role);
    }
  }
  return audience;
}

// Returns why this rank could not take part, or NULL if it did, however that ended.
static const char *answer(Group *group, const Signature *asked) {
  int64_t calls_before = group->traffic.calls;
  group->is_answering = true;
  ddp_status status = try_answer(group, asked);
  group->is_answering = false;
  bool has_taken_part = status == DDP_OK || (status == DDP_ERROR && group->traffic.calls > calls_before);
  return has_taken_part ? NULL : pool_format("%s", ddp_last_error());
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

static int answer_until_all_have_joined(Group *joined) {
  Audience audience = start_listening(joined, ROLE_JOINED);
  const char *failure = NULL;
  int last_active = 0;
  while (audience.count > 0) {
    int at = progress_wait_for_any(audience.groups, audience.calls, audience.count);
    Group *group = audience.groups[at];
    Request *call = audience.calls[at];
    if (call->outcome == OUTCOME_ASKED) {
      failure = failure ? failure : answer(group, &call->signature);
      listen_in(group, call, failure ? ROLE_FAILED : ROLE_JOINED);
      continue;
    }
    if (call->outcome == OUTCOME_MISMATCH && !failure) {
      failure = failure_text(group, call->messages);
    }
    last_active = group == joined ? call->first_active : last_active;
    audience.count--;
    audience.groups[at] = audience.groups[audience.count];
    audience.calls[at] = audience.calls[audience.count];
  }
  REQUIRE(!failure, "%s", failure);
  return last_active;
}

ddp_status ddp_job_join(int64_t group, int *last_active) {
  GUARD_BEGIN;
  modes.subject = "join";
  *last_active = job_group(group)->size > 1 ? answer_until_all_have_joined(job_group(group)) : 0;
  GUARD_END;
}

// It must not wait: the error may be about to end the job while the others sleep.
ddp_status ddp_job_give_up_join(int64_t group) {
  GUARD_BEGIN;
  if (job_group(group)->size > 1) {
    start_listening(job_group(group), ROLE_FAILED);
    progress_wake();
  }
  GUARD_END;
}
