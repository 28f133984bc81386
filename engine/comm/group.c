#include "comm/group.h"

#include <stdlib.h>
#include <string.h>

#include "comm/call_history.h"
#include "comm/transport/hierarchical.h"
#include "comm/transport/messages.h"
#include "comm/transport/reduce.h"
#include "comm/transport/shared_memory.h"

// ---- Making groups ----

static void mark_all_active(Group *group) {
  for (int rank = 0; rank < group->size; rank++) {
    group->is_active[rank] = true;
  }
  group->active_count = group->size;
  group->first_active = 0;
}

static Group *allocate(int rank, int size, const int *world_ranks) {
  Group *group = checked_calloc(1, sizeof *group);
  size_t ranks = (size_t)size;
  group->communicator = MPI_COMM_NULL;
  group->rank = rank;
  group->size = size;
  group->world_ranks = memcpy(checked_calloc(ranks, sizeof(int)), world_ranks, ranks * sizeof(int));
  group->is_active = checked_calloc(ranks, sizeof(bool));
  group->messages = checked_calloc(ranks, sizeof(Message));
  group->shares = checked_calloc(ranks, sizeof(int64_t));
  mark_all_active(group);
  return group;
}

static void connect_ranks(Group *group) {
  size_t for_payloads = shared_memory_bytes_per_rank();
  Hosts *hosts = group->hosts = hosts_find(group->communicator, for_payloads + rounds_shared_bytes_per_rank());
  char *for_rounds = hosts->memory ? hosts->memory + (size_t)hosts_own_size(hosts) * for_payloads : NULL;
  group->rounds = rounds_new(group->communicator, hosts, for_rounds, &group->traffic.messages);
  if (!hosts->memory) {
    group->host_transport = transport_over_messages(group->communicator);
    return;
  }
  Transport *within_host = transport_over_shared_memory(hosts->memory, hosts_own_place(hosts), hosts_own_size(hosts));
  group->host_transport =
      hosts->count == 1 ? within_host : transport_in_two_levels(group->communicator, hosts, within_host);
}

Group *group_new(MPI_Comm communicator, const int *world_ranks) {
  int rank = 0, size = 0;
  MPI_Comm_rank(communicator, &rank);
  MPI_Comm_size(communicator, &size);
  Group *group = allocate(rank, size, world_ranks);
  group->communicator = communicator;
  connect_ranks(group);
  return group;
}

Group *group_new_channel(Group *parent, int sender, int receiver) {
  int lower = sender < receiver ? sender : receiver, higher = sender + receiver - lower;
  Pair pair = {.communicator = parent->communicator,
               .rank = parent->rank == higher,
               .peer = sender + receiver - parent->rank,
               .tag = sender == lower ? TAG_SEND_UP : TAG_SEND_DOWN};
  Group *channel = allocate(pair.rank, 2, (int[]){parent->world_ranks[lower], parent->world_ranks[higher]});
  channel->parent = parent;
  channel->sender = sender == higher;
  channel->rounds = rounds_new_for_pair(pair, &parent->traffic.messages);
  channel->host_transport = transport_over_pair(pair);
  return channel;
}

void group_free(Group *group) {
  release(group->reducer);
  if (group->gpu_transport) {
    group->gpu_transport->destroy(group->gpu_transport);
  }
  group->host_transport->destroy(group->host_transport);
  rounds_free(group->rounds);
  if (!group->parent) {
    hosts_free(group->hosts);
    MPI_Comm_free(&group->communicator);
  }
  free((void *)group->world_ranks);
  free(group->is_active);
  free(group->messages);
  free(group->shares);
  free(group->deadlock_breaker.messages);
  free(group);
}

// ---- Transfers ----

// A round adds two ranks at a time, which would round a 16-bit sum again and again.
static bool is_inline(const Group *group, const Transfer *transfer) {
  bool is_rounded =
      dtype_size(transfer->dtype) == 2 && (transfer->op == REDUCE_OP_SUM || transfer->op == REDUCE_OP_MEAN);
  return transfer->count > 0 && !transfer_has_parts(transfer) && !is_rounded &&
         transfer->transport == group->host_transport && transfer_bytes(transfer) <= INLINE_BYTES;
}

static Traffic *traffic_of(Group *group) { return &(group->parent ? group->parent : group)->traffic; }

static void count_transfer(Group *group, const Transfer *transfer) {
  traffic_of(group)->transfers++;
  traffic_of(group)->bytes += transfer_bytes(transfer);
}

static void fit_to_active_ranks(const Group *group, Transfer *transfer) {
  transfer->contributors = group->active_count;
  transfer->root = transfer->root == ROOT_FIRST_ACTIVE ? group->first_active : transfer->root;
}

static Progress advance_transfer(Group *group, Transfer *transfer) {
  if (transfer_is_empty(transfer)) {
    return PROGRESS_FINISHED;
  }
  fit_to_active_ranks(group, transfer);
  Progress progress = transfer->transport->advance(transfer->transport, transfer);
  if (progress == PROGRESS_FINISHED) {
    count_transfer(group, transfer);
  }
  return progress;
}

// ---- Rounds ----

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

static int64_t own_share(const Request *call) { return call->role == ROLE_CALLING ? call->share : 0; }

static bool adds_to_payload(const Group *group, const Request *call) {
  const Transfer *transfer = &call->transfer;
  return transfer->op != REDUCE_OP_BROADCAST || transfer->root == group->rank ||
         (transfer->root == ROOT_FIRST_ACTIVE && call->role == ROLE_CALLING);
}

static void summarise_call(Summary *own, const Request *call) {
  bool is_calling = call->role == ROLE_CALLING;
  own->callers = 1;
  own->ready_on_callers = own->ready_on_all;
  own->hash = signature_hash(&call->signature);
  own->total_share = own->least_share = own->largest_share = own_share(call);
  memcpy(own->digests, call->streams.digests, sizeof own->digests);
  own->own_draws_of_first = call->streams.recent_own_draws;
  own->flags = (is_calling ? 0 : SUMMARY_HAS_JOINED) | (call->records ? SUMMARY_RECORDS : 0) |
               (call->shares ? SUMMARY_WANTS_SHARES : 0) |
               (is_calling && call->streams.is_shared ? 0 : SUMMARY_LACKS_SHARED_STREAM);
}

static void start_round(Group *group) {
  Summary *own = &group->summary;
  const Request *call = group->first_call;
  const Transfer *carried = call && is_inline(group, &call->transfer) ? &call->transfer : NULL;
  memset(own, 0, offsetof(Summary, payload));
  own->ready_on_all = group->sequence ? group->sequence->ready : 0;
  own->ready_on_callers = INT32_MAX;
  if (call) {
    summarise_call(own, call);
  }
  if (carried && adds_to_payload(group, call)) {
    own->payload_bytes = (int32_t)transfer_bytes(carried);
    memcpy(own->payload, carried->source, (size_t)own->payload_bytes);
  }
  rounds_start_reduction(group->rounds, own, carried);
  group->round_stage = ROUND_REDUCING;
  group->in_round = true;
  group->round_count++;
}

// Returns false if the summary tells all that any rank needs.
static bool start_gather(Group *group) {
  const Summary *summary = &group->summary;
  const Request *call = group->first_call;
  if (summary->callers < group->size) {
    return false;
  }
  if (summary->flags & (SUMMARY_CALLS_DIFFER | SUMMARY_HAS_JOINED)) {
    Message *own = &group->messages[group->rank];
    *own = (Message){.signature = call->signature, .share = own_share(call), .role = call->role};
    site_copy(own->site, call->site);
    rounds_start_gather(group->rounds, group->messages, sizeof(Message));
    group->round_stage = ROUND_GATHERING_MESSAGES;
  } else if ((summary->flags & SUMMARY_WANTS_SHARES) && summary->least_share != summary->largest_share) {
    group->shares[group->rank] = call->share;
    rounds_start_gather(group->rounds, group->shares, sizeof(int64_t));
    group->round_stage = ROUND_GATHERING_SHARES;
  }
  return group->round_stage != ROUND_REDUCING;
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

static void take_shares(const Group *group, Request *call) {
  const Summary *summary = &group->summary;
  call->total_share = summary->total_share;
  call->transfer.longest_part = summary->largest_share;
  call->records = summary->flags & SUMMARY_RECORDS;
  for (int rank = 0; call->shares && rank < group->size; rank++) {
    call->shares[rank] = group->round_stage == ROUND_GATHERING_MESSAGES ? group->messages[rank].share
                         : group->round_stage == ROUND_GATHERING_SHARES ? group->shares[rank]
                                                                        : summary->least_share;
  }
}

static StreamComparison compare_streams(const Summary *summary) {
  StreamComparison comparison = {.is_made = !(summary->flags & SUMMARY_LACKS_SHARED_STREAM),
                                 .own_draws_of_first = summary->own_draws_of_first};
  for (int generator = 0; generator < GENERATORS; generator++) {
    comparison.differs[generator] = summary->flags & (SUMMARY_STREAM_DIFFERS << generator);
  }
  return comparison;
}

static void note_active_ranks(Group *group) {
  if (group->round_stage != ROUND_GATHERING_MESSAGES) {
    mark_all_active(group);
    return;
  }
  group->active_count = 0;
  for (int rank = group->size - 1; rank >= 0; rank--) {
    group->is_active[rank] = group->messages[rank].role == ROLE_CALLING;
    group->active_count += group->is_active[rank];
    group->first_active = group->is_active[rank] ? rank : group->first_active;
  }
}

static void count_call(Group *group) {
  group->first_call->number = ++group->call_count;
  traffic_of(group)->calls++;
}

static void accept_call(Group *group) {
  Request *call = group->first_call;
  call->stream_comparison = compare_streams(&group->summary);
  take_shares(group, call);
  note_active_ranks(group);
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

// After a round that gathered the messages.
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
      all_agree &= signature_hash(&message->signature) == signature_hash(common);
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
      take_shares(group, call);
      settle_first_call(group, OUTCOME_MUST_SHADOW);
    }
    return;
  }
  count_call(group);
  if (is_sound) {
    accept_call(group);
  } else if (listens && !has_left_line) {
    end_sequence(group);
  } else {
    settle_with_report(group);
  }
}

static void conclude_round(Group *group) {
  const Summary *summary = &group->summary;
  group->in_round = false;
  group->sequence_awaits_call = summary->callers < group->size && summary->ready_on_callers == summary->ready_on_all;
  if (group->round_stage == ROUND_GATHERING_MESSAGES) {
    compare_calls(group);
  } else if (summary->callers == group->size) {
    count_call(group);
    accept_call(group);
  }
  if (group->sequence && summary->ready_on_all > group->sequence->agreed) {
    group->sequence->agreed = summary->ready_on_all;
  }
}

// ---- Advancing ----

static void deliver_inline(const Group *group, const Transfer *transfer) {
  const void *payload = group->summary.payload;
  if (transfer->op == REDUCE_OP_MEAN) {
    reduce_sources(transfer, transfer->destination, &payload, 1, transfer_bytes(transfer));
  } else if (transfer->op != REDUCE_OP_BROADCAST || transfer->root != group->rank ||
             transfer->source != transfer->destination) {
    memcpy(transfer->destination, payload, (size_t)transfer_bytes(transfer));
  }
}

static Progress run_agreed_call(Group *group) {
  Transfer *transfer = &group->first_call->transfer;
  if (is_inline(group, transfer)) {
    fit_to_active_ranks(group, transfer);
    deliver_inline(group, transfer);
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
    if (!rounds_advance(group->rounds)) {
      return PROGRESS_STALLED;
    }
    if (group->round_stage != ROUND_REDUCING || !start_gather(group)) {
      conclude_round(group);
    }
  } else if (call && call->closes && call->closes->is_over) {
    settle_first_call(group, OUTCOME_CANCELLED);
  } else if (call || has_more_ready(group)) {
    start_round(group);
  } else {
    return PROGRESS_IDLE;
  }
  return PROGRESS_MOVED;
}
