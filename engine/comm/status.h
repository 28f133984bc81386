// What a rank is doing and what it did last, as it tells the others when a wait drags on (inquiry.h).
//
// Keeping it costs a call one copy into a ring. Text is made only for a report.
#ifndef DDP_COMM_STATUS_H
#define DDP_COMM_STATUS_H

#include "comm/group.h"

enum { HISTORY_LENGTH = 4, MOST_STANDINGS = 64 };

typedef enum Activity { ACTIVITY_SILENT, ACTIVITY_RUNNING, ACTIVITY_WAITING, ACTIVITY_EXITING } Activity;

typedef struct CallRecord {
  Signature signature; // Its root is a rank of the world.
  int64_t group;
  uint64_t number;
  char site[SITE_BYTES];
} CallRecord;

// Where a rank stands in one of its groups.
typedef struct Standing {
  uint64_t rounds; // That it has started.
  int32_t group;
  bool is_idle;    // It starts no round until its script goes on.
  bool is_awaited; // Its script goes on when this round, or another awaited one, has ended.
} Standing;

typedef struct Status {
  Activity activity;
  CallRecord call; // In which it waits or exits.
  bool awaits_only_rounds;
  bool has_finished; // The end of its script is all that it has left to say, in every group.
  int history_count, standing_count;
  CallRecord history[HISTORY_LENGTH]; // Newest first.
  Standing standings[MOST_STANDINGS];
} Status;

// The caller of these three holds the progress lock.
void status_record_call(const Group *group, const Request *call);
void status_record_exit(int exit_code, const char *site);
void status_describe_self(Status *status);

// The line of the last finished call, or NULL. Safe in a signal handler.
const char *status_last_site(void);

// Whether `rank` can never go on, because it waits for ranks that wait for each other. `statuses` has one for each
// rank of the world. They may be of different ages: a rank of such a cycle could only move after another of it had.
bool status_is_deadlocked(const Status *statuses, int ranks, int rank);

// Whether `rank` has finished, and another waits for it in a round that it can therefore only fail.
bool status_has_left_early(const Status *statuses, int ranks, int rank);

// A line for each set of ranks that do the same, in text that the pool owns.
const char *status_table(const Status *statuses, int ranks, bool with_history);

#endif
