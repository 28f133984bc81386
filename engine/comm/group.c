#include "comm/group.h"

#include <stdlib.h>
#include <string.h>

#include "comm/call_history.h"
#include "comm/transport/messages.h"
#include "comm/transport/reduce.h"
#include "comm/transport/shared_memory.h"

static void mark_all_active(Group *group) {
  memset(group->is_active, true, (size_t)group->size);
  group->active_count = group->size;
  group->first_active = 0;
}

Group *group_new(MPI_Comm communicator, const int *world_ranks) {
  Group *group = checked_calloc(1, sizeof *group);
  group->communicator = communicator;
  group->size = 1;
  if (communicator != MPI_COMM_NULL) {
    MPI_Comm_rank(communicator, &group->rank);
    MPI_Comm_size(communicator, &group->size);
  }
  size_t ranks = (size_t)group->size;
  group->world_ranks = memcpy(checked_calloc(ranks, sizeof(int)), world_ranks, ranks * sizeof(int));
  group->is_active = checked_calloc(ranks, sizeof(bool));
  mark_all_active(group);
  if (communicator == MPI_COMM_NULL) {
    return group;
  }
  group->messages = checked_calloc(ranks, sizeof(Message));
  group->rounds = rounds_new(communicator, group->messages);
  group->payloads = (const void **)checked_calloc(ranks, sizeof(void *));
  for (int rank = 0; rank < group->size; rank++) {
    group->payloads[rank] = group->messages[rank].payload;
  }
  group->host_transport = transport_over_shared_memory(communicator);
  if (!group->host_transport) {
    group->host_transport = transport_over_messages(communicator);
  }
  return group;
}

void group_free(Group *group) {
  release(group->reducer);
  if (group->gpu_transport) {
    group->gpu_transport->destroy(group->gpu_transport);
  }
  if (group->communicator != MPI_COMM_NULL) {
    group->host_transport->destroy(group->host_transport);
    rounds_free(group->rounds);
    MPI_Comm_free(&group->communicator);
  }
  free((void *)group->world_ranks);
  free(group->is_active);
  free(group->messages);
  free(group->deadlock_breaker.messages);
  free((void *)group->payloads);
  free(group);
}

void group_find_absent(const Group *group, bool *is_absent) {
  for (int rank = 0; rank < group->size; rank++) {
    is_absent[group->world_ranks[rank]] = !rounds_has_arrived(group->rounds, rank);
  }
}

static bool is_inline(const Group *group, const Transfer *transfer) {
  return transfer->count > 0 && transfer->op != REDUCE_OP_GATHER && transfer->transport == group->host_transport &&
         transfer_bytes(transfer) <= INLINE_BYTES;
}

static void count_transfer(Group *group, const Transfer *transfer) {
  group->traffic.transfers++;
  group->traffic.bytes += transfer_bytes(transfer);
}

static void fit_to_active_ranks(const Group *group, Transfer *transfer) {
  transfer->contributors = group->active_count;
  transfer->root = transfer->root == ROOT_FIRST_ACTIVE ? group->first_active : transfer->root;
}

static Progress advance_transfer(Group *group, Transfer *transfer) {
  if (transfer->count == 0) {
    return PROGRESS_FINISHED;
  }
  fit_to_active_ranks(group, transfer);
  Progress progress = transfer->transport->advance(transfer->transport, transfer);
  if (progress == PROGRESS_FINISHED) {
    count_transfer(group, transfer);
  }
  return progress;
}

static void end_sequence(Group *group) {
  if (group->sequence) {
    group->sequence->is_over = true;
    group->sequence = NULL;
  }
}

static void settle_first_call(Group *group, Outcome outcome) {
  Request *call = group->first_call;
  group->first_call = call->next;
  group->call_is_agreed = false;
  if (outcome == OUTCOME_MISMATCH || (outcome == OUTCOME_DONE && call->closes)) {
    end_sequence(group);
  }
  if (call->role < ROLE_JOINED && outcome != OUTCOME_CANCELLED) {
    call_history_add(&(PastCall){call->signature, group->id, group->world_ranks, call->number, call->site});
  }
  call->outcome = outcome;
}

static void start_round(Group *group) {
  Message *own = &group->messages[group->rank];
  const Request *call = group->first_call;
  size_t bytes = offsetof(Message, signature);
  own->ready = group->sequence ? group->sequence->ready : 0;
  own->role = (int32_t)(call ? call->role : ROLE_NO_CALL);
  if (call) {
    own->signature = call->signature;
    own->share = call->share;
    own->records = call->records;
    own->streams = call->streams;
    site_copy(own->site, call->site);
    bytes = offsetof(Message, payload);
    if (is_inline(group, &call->transfer)) {
      memcpy(own->payload, call->transfer.source, (size_t)transfer_bytes(&call->transfer));
      bytes += (size_t)transfer_bytes(&call->transfer);
    }
  }
  rounds_post(group->rounds, bytes);
  group->in_round = true;
  group->round_count++;
}

static bool is_listening(const Message *message) { return message->role >= ROLE_JOINED; }

static void settle_with_report(Group *group) {
  size_t bytes = (size_t)group->size * sizeof(Message);
  Request *call = group->first_call;
  call->messages = malloc(bytes);
  if (call->messages) {
    memcpy(call->messages, group->messages, bytes);
  }
  settle_first_call(group, OUTCOME_MISMATCH);
}

static void add_up_shares(const Group *group, Request *call) {
  call->total_share = 0;
  for (int rank = 0; rank < group->size; rank++) {
    const Message *message = &group->messages[rank];
    int64_t share = message->role == ROLE_CALLING ? message->share : 0;
    call->total_share += share;
    call->records |= message->records != 0;
    if (call->shares) {
      call->shares[rank] = share;
    }
  }
}

static StreamComparison compare_streams(const Group *group) {
  const RandomReport *first = &group->messages[0].streams;
  StreamComparison comparison = {.is_made = true, .own_draws_of_first = first->recent_own_draws};
  for (const Message *message = group->messages; message < group->messages + group->size; message++) {
    comparison.is_made &= message->role == ROLE_CALLING && message->streams.is_shared;
    for (int generator = 0; generator < GENERATORS; generator++) {
      comparison.differs[generator] |= message->streams.digests[generator] != first->digests[generator];
    }
  }
  return comparison;
}

static void accept_call(Group *group) {
  Request *call = group->first_call;
  call->stream_comparison = compare_streams(group);
  add_up_shares(group, call);
  group->active_count = 0;
  for (int rank = group->size - 1; rank >= 0; rank--) {
    group->is_active[rank] = group->messages[rank].role == ROLE_CALLING;
    group->active_count += group->is_active[rank];
    group->first_active = group->is_active[rank] ? rank : group->first_active;
  }
  if (call->signature.root >= 0 && !group->is_active[call->signature.root]) {
    settle_first_call(group, OUTCOME_ROOT_HAS_JOINED);
  } else {
    group->call_is_agreed = true;
  }
}

static void end_join(Group *group, bool has_failed) {
  group->first_call->first_active = group->first_active;
  mark_all_active(group);
  end_sequence(group);
  if (has_failed) {
    settle_with_report(group);
  } else {
    settle_first_call(group, OUTCOME_DONE);
  }
}

// After a round in which no rank was silent.
static void compare_calls(Group *group) {
  const Signature *common = NULL;
  bool all_agree = true, some_listen = false, has_failed = false, has_left_line = false;
  for (int rank = 0; rank < group->size; rank++) {
    const Message *message = &group->messages[rank];
    some_listen |= is_listening(message);
    has_failed |= message->role == ROLE_FAILED;
    has_left_line |= message->signature.ends_line;
    if (!is_listening(message)) {
      common = common ? common : &message->signature;
      all_agree &= memcmp(&message->signature, common, sizeof(Signature)) == 0;
    }
  }
  if (!common) {
    end_join(group, has_failed);
    return;
  }
  Request *call = group->first_call;
  bool listens = is_listening(&group->messages[group->rank]);
  bool is_sound = all_agree && !has_failed && !(some_listen && common->needs_everyone);
  if (is_sound && some_listen) {
    if (listens) {
      call->signature = *common;
      add_up_shares(group, call);
      settle_first_call(group, OUTCOME_MUST_SHADOW);
    }
    return;
  }
  call->number = ++group->call_count;
  group->traffic.calls++;
  if (is_sound) {
    accept_call(group);
  } else if (listens && !has_left_line) {
    end_sequence(group);
  } else {
    settle_with_report(group);
  }
}

static void conclude_round(Group *group) {
  int ready_on_all = INT32_MAX, ready_on_callers = INT32_MAX, callers = 0;
  for (int rank = 0; rank < group->size; rank++) {
    const Message *message = &group->messages[rank];
    ready_on_all = message->ready < ready_on_all ? message->ready : ready_on_all;
    if (message->role != ROLE_NO_CALL) {
      callers++;
      ready_on_callers = message->ready < ready_on_callers ? message->ready : ready_on_callers;
    }
  }
  group->in_round = false;
  group->sequence_awaits_call = callers < group->size && ready_on_callers == ready_on_all;
  if (callers == group->size) {
    compare_calls(group);
  }
  if (group->sequence && ready_on_all > group->sequence->agreed) {
    group->sequence->agreed = ready_on_all;
  }
}

static Progress run_agreed_call(Group *group) {
  Transfer *transfer = &group->first_call->transfer;
  if (is_inline(group, transfer)) {
    fit_to_active_ranks(group, transfer);
    reduce_sources(transfer, transfer->destination, group->payloads, group->size, transfer_bytes(transfer));
    count_transfer(group, transfer);
  } else {
    Progress progress = advance_transfer(group, transfer);
    if (progress != PROGRESS_FINISHED) {
      return progress;
    }
  }
  settle_first_call(group, OUTCOME_DONE);
  return PROGRESS_MOVED;
}

static bool has_more_ready(const Group *group) {
  const BucketSequence *sequence = group->sequence;
  return sequence && sequence->ready > sequence->agreed && !group->sequence_awaits_call && !group->sequence_is_held;
}

bool group_is_idle(const Group *group) {
  const BucketSequence *sequence = group->sequence;
  return !group->first_call && !group->in_round && !(sequence && sequence->done < sequence->agreed) &&
         !has_more_ready(group);
}

Progress group_advance(Group *group) {
  BucketSequence *sequence = group->sequence;
  const Request *call = group->first_call;
  if (sequence && sequence->done < sequence->agreed) {
    Progress progress = advance_transfer(group, &sequence->transfers[sequence->done]);
    sequence->done += progress == PROGRESS_FINISHED;
    return progress == PROGRESS_STALLED ? PROGRESS_STALLED : PROGRESS_MOVED;
  }
  if (group->call_is_agreed) {
    return run_agreed_call(group);
  }
  if (group->in_round) {
    if (!rounds_collect(group->rounds)) {
      return PROGRESS_STALLED;
    }
    conclude_round(group);
  } else if (call && call->closes && call->closes->is_over) {
    settle_first_call(group, OUTCOME_CANCELLED);
  } else if (call || has_more_ready(group)) {
    start_round(group);
  } else {
    return PROGRESS_IDLE;
  }
  return PROGRESS_MOVED;
}
