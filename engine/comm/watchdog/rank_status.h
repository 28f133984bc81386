// What a rank is doing and what it did last, as it answers a query (query.h), and what follows from all ranks' answers.
#ifndef DDP_COMM_WATCHDOG_RANK_STATUS_H
#define DDP_COMM_WATCHDOG_RANK_STATUS_H

#include "comm/call_history.h"

enum { MOST_REPORTED_GROUPS = 128 };

typedef enum Activity { ACTIVITY_SILENT, ACTIVITY_RUNNING, ACTIVITY_WAITING, ACTIVITY_EXITING } Activity;

// How far a rank has come in one of its groups or channels.
typedef struct GroupProgress {
  uint64_t rounds; // That it has started.
  int64_t group;
  int32_t peer;    // The other end of a channel, in the world; otherwise -1.
  bool is_idle;    // It starts no round until its script goes on.
  bool is_awaited; // Its script goes on when this round, or another awaited one, has ended.
} GroupProgress;

typedef struct RankStatus {
  Activity activity;
  CallRecord call; // In which it waits or exits.
  bool awaits_only_rounds;
  bool has_finished; // The end of its script is all that it has left to say, in every group.
  int history_count, group_count;
  CallRecord history[HISTORY_LENGTH]; // Newest first.
  GroupProgress groups[MOST_REPORTED_GROUPS];
} RankStatus;

// The caller of these two holds the progress lock.
void status_record_exit(int exit_code, const char *site);
void status_describe_self(RankStatus *status);

// For each rank, in the pool: whether it can never go on, because it waits for ranks that wait for each other.
// `statuses` has one for each rank of the world. They may be of different ages: a rank of such a cycle could only move
// after another of it had.
const bool *status_find_deadlocked(const RankStatus *statuses, int ranks);

// Whether that rank has yet to start a round that this one has.
bool status_is_behind(const RankStatus *status, int rank, const GroupProgress *own);

// NULL if the status does not have it.
const GroupProgress *status_progress_in(const RankStatus *status, int64_t group);

// Whether `rank` has finished, and another waits for it in a round that it can therefore only fail.
bool status_has_left_early(const RankStatus *statuses, int ranks, int rank);

// A line for each set of ranks that do the same, in text that the pool owns.
const char *status_table(const RankStatus *statuses, int ranks, bool with_history);

#endif
