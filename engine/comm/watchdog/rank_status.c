#include "comm/watchdog/rank_status.h"

#include <stdio.h>
#include <string.h>

#include "comm/progress.h"

static CallRecord exit_call;

void status_record_exit(int exit_code, const char *site) {
  exit_call.signature = signature_of("", NULL);
  (void)snprintf(exit_call.signature.name, NAME_BYTES, "os.exit(%d)", exit_code);
  site_copy(exit_call.site, site);
}

static void describe_groups(RankStatus *status, Wait wait, bool of_channels) {
  for (const Group *group = progress_groups(); group && status->group_count < MOST_REPORTED_GROUPS;
       group = group->next) {
    if ((group->parent != NULL) != of_channels) {
      continue;
    }
    GroupProgress *progress = &status->groups[status->group_count++];
    *progress = (GroupProgress){.rounds = group->round_count,
                                .group = group->id,
                                .peer = of_channels ? group->world_ranks[1 - group->rank] : -1,
                                .is_idle = group_is_idle(group)};
    for (int i = 0; i < wait.count; i++) {
      progress->is_awaited |= wait.groups[i] == group && group->in_round && wait.calls[i]->outcome == OUTCOME_PENDING;
    }
  }
}

static void describe_wait(RankStatus *status, Wait wait) {
  status->activity = ACTIVITY_WAITING;
  status->call = call_record_of(
      &(PastCall){wait.calls[0]->signature, wait.groups[0]->id, wait.groups[0]->world_ranks, 0, wait.calls[0]->site});
  int awaited_rounds = 0;
  for (int i = 0; i < status->group_count; i++) {
    awaited_rounds += status->groups[i].is_awaited;
  }
  status->awaits_only_rounds = awaited_rounds == wait.count;
  status->has_finished = true;
  for (int i = 0; i < wait.count; i++) {
    status->has_finished &= wait.calls[i]->ends_script && wait.calls[i] == wait.groups[i]->first_call;
  }
}

void status_describe_self(RankStatus *status) {
  memset(status, 0, sizeof *status);
  status->activity = ACTIVITY_RUNNING;
  status->history_count = call_history_read(status->history);
  describe_groups(status, progress_current_wait(), false);
  describe_groups(status, progress_current_wait(), true);
  if (exit_call.signature.name[0]) {
    status->activity = ACTIVITY_EXITING;
    status->call = exit_call;
  } else if (progress_current_wait().count > 0) {
    describe_wait(status, progress_current_wait());
  }
}

// ---- Waits that cannot end well ----

const GroupProgress *status_progress_in(const RankStatus *status, int64_t group) {
  for (int i = 0; i < status->group_count; i++) {
    if (status->groups[i].group == group) {
      return &status->groups[i];
    }
  }
  return NULL;
}

bool status_is_behind(const RankStatus *status, int rank, const GroupProgress *own) {
  const GroupProgress *theirs = status_progress_in(status, own->group);
  // A rank makes a channel only when it first uses it.
  return theirs ? theirs->rounds < own->rounds : own->peer == rank && status->group_count < MOST_REPORTED_GROUPS;
}

static bool holds_up(const RankStatus *status, int rank, const GroupProgress *awaited) {
  const GroupProgress *own = status_progress_in(status, awaited->group);
  return (!own || own->is_idle) && status_is_behind(status, rank, awaited);
}

static bool may_go_on(const RankStatus *waiter, const RankStatus *statuses, const bool *is_stuck, int ranks) {
  for (int i = 0; i < waiter->group_count; i++) {
    bool may_end = waiter->groups[i].is_awaited;
    for (int rank = 0; may_end && rank < ranks; rank++) {
      may_end = !(is_stuck[rank] && holds_up(&statuses[rank], rank, &waiter->groups[i]));
    }
    if (may_end) {
      return true;
    }
  }
  return false;
}

const bool *status_find_deadlocked(const RankStatus *statuses, int ranks) {
  bool *is_stuck = pool_allocate((size_t)ranks, sizeof(bool));
  for (int other = 0; other < ranks; other++) {
    is_stuck[other] = statuses[other].activity == ACTIVITY_WAITING && statuses[other].awaits_only_rounds;
  }
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (int other = 0; other < ranks; other++) {
      if (is_stuck[other] && may_go_on(&statuses[other], statuses, is_stuck, ranks)) {
        is_stuck[other] = false;
        has_changed = true;
      }
    }
  }
  return is_stuck;
}

bool status_has_left_early(const RankStatus *statuses, int ranks, int rank) {
  const RankStatus *leaver = &statuses[rank];
  for (int other = 0; leaver->has_finished && other < ranks; other++) {
    const RankStatus *waiter = &statuses[other];
    const GroupProgress *own = status_progress_in(leaver, waiter->call.group);
    const GroupProgress *theirs = status_progress_in(waiter, waiter->call.group);
    if (own && theirs && own->is_awaited && theirs->is_awaited && own->rounds == theirs->rounds &&
        strcmp(waiter->call.signature.name, leaver->call.signature.name) != 0) {
      return true;
    }
  }
  return false;
}

// ---- Text ----

static const char *record_text(const CallRecord *record) {
  const char *group = record->group > 0 ? pool_format(" in group %lld", (long long)record->group) : "";
  return pool_format("%s%s%s%s", signature_text(&record->signature, NULL, false), group, *record->site ? "   " : "",
                     record->site);
}

static const char *activity_text(const RankStatus *status) {
  switch (status->activity) {
  case ACTIVITY_SILENT:
    return "silent: stopped, or cut off from this host";
  case ACTIVITY_RUNNING:
    return "running, in no collective";
  case ACTIVITY_WAITING:
    return pool_format("waiting in %s", record_text(&status->call));
  default:
    return record_text(&status->call);
  }
}

static const char *status_text(const RankStatus *status, bool with_history) {
  const char *text = activity_text(status);
  for (int i = 0; with_history && status->activity != ACTIVITY_SILENT && i < status->history_count; i++) {
    const CallRecord *record = &status->history[i];
    text =
        pool_format("%s\n    after collective %llu: %s", text, (unsigned long long)record->number, record_text(record));
  }
  return text;
}

const char *status_table(const RankStatus *statuses, int ranks, bool with_history) {
  const char **texts = (const char **)pool_allocate((size_t)ranks, sizeof(char *));
  const char **labels = (const char **)pool_allocate((size_t)ranks, sizeof(char *));
  bool *is_shown = pool_allocate((size_t)ranks, sizeof(bool)), *is_in_row = pool_allocate((size_t)ranks, sizeof(bool));
  for (int rank = 0; rank < ranks; rank++) {
    texts[rank] = status_text(&statuses[rank], with_history);
  }
  int width = 0;
  for (int first = 0; first < ranks; first++) {
    if (is_shown[first]) {
      continue;
    }
    for (int rank = 0; rank < ranks; rank++) {
      is_in_row[rank] = strcmp(texts[first], texts[rank]) == 0;
      is_shown[rank] |= is_in_row[rank];
    }
    labels[first] = ranks_text(is_in_row, ranks);
    width = (int)strlen(labels[first]) > width ? (int)strlen(labels[first]) : width;
  }
  const char *table = "";
  for (int rank = 0; rank < ranks; rank++) {
    table = labels[rank] ? pool_format("%s\n  %-*s  %s", table, width, labels[rank], texts[rank]) : table;
  }
  return table;
}
