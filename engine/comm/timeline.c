#include "comm/timeline.h"

#include <stdio.h>
#include <string.h>

#include "core/clock.h"

enum { RANKS_BYTES = 64 };

// A time from before this profile belongs to work whose end was not seen.
static void note_start(double *since) {
  if (*since < profile_started_at()) {
    *since = clock_seconds();
  }
}

static void note_end(const Group *group, double *since, const char *name, const char *site, int64_t bytes) {
  profile_add((ProfileLabel){.kind = DDP_PROFILE_TRANSFER, .name = name, .site = site}, (int)group->id, *since,
              clock_seconds(), bytes);
  *since = 0;
}

static Progress advance_bucket(Group *group) {
  const BucketSequence *sequence = group->sequence;
  int position = sequence->done;
  if (sequence->transfers[position].count == 0) {
    return group_advance(group);
  }
  note_start(&group->bucket_since);
  Progress progress = group_advance(group);
  if (sequence->done > position) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "gradient bucket %d", position + 1);
    note_end(group, &group->bucket_since, name, NULL, transfer_bytes(&sequence->transfers[position]));
  }
  return progress;
}

Progress timeline_advance(Group *group) {
  if (group->sequence && group->sequence->done < group->sequence->agreed) {
    return advance_bucket(group);
  }
  const Request *call = group->first_call;
  if (!call) {
    return group_advance(group);
  }
  // The main thread may free a call as soon as it has an outcome.
  Signature signature = call->signature;
  const char *site = call->site;
  int64_t bytes = transfer_bytes(&call->transfer);
  note_start(&group->call_since);
  Progress progress = group_advance(group);
  if (group->first_call != call) {
    note_end(group, &group->call_since, signature.name, site, bytes);
  }
  return progress;
}

// Writes "rank 1" or "ranks 1, 3", with as many as fit, or nothing if no message is missing.
static void name_absent(const Group *group, char text[RANKS_BYTES]) {
  enum { MOST_NAMED = 4 };
  char list[RANKS_BYTES - sizeof "ranks "];
  int late[MOST_NAMED], count = group->in_round ? rounds_find_late(group->rounds, late, MOST_NAMED) : 0;
  for (int i = 0, length = 0; i < count; i++) {
    length += snprintf(list + length, sizeof list - (size_t)length, i ? ", %d" : "%d", group->world_ranks[late[i]]);
  }
  if (count == LATE_ELSEWHERE) {
    snprintf(text, RANKS_BYTES, "another host");
  } else if (count > 0) {
    snprintf(text, RANKS_BYTES, "%s %s", count == 1 ? "rank" : "ranks", list);
  }
}

void timeline_note_wait(Wait wait) {
  // A whole wait is attributed to the ranks that came last.
  static char awaited[RANKS_BYTES];
  static double since;
  char absent[RANKS_BYTES] = "";
  bool is_over = false;
  for (int i = 0; i < wait.count; i++) {
    is_over |= wait.calls[i]->outcome != OUTCOME_PENDING;
    name_absent(wait.groups[i], absent);
  }
  double now = clock_seconds();
  if (since == 0) {
    since = now;
  } else if (is_over || !absent[0] != !awaited[0]) {
    const Request *call = wait.calls[0];
    ProfileLabel label = {.kind = awaited[0] ? DDP_PROFILE_WAITING : DDP_PROFILE_COMMUNICATION,
                          .name = call->signature.name,
                          .site = call->site,
                          .detail = awaited};
    profile_add(label, PROFILE_MAIN_TRACK, since, now, 0);
    since = now;
  }
  memcpy(awaited, absent, sizeof awaited);
  since = is_over ? 0 : since;
}
