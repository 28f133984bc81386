// This rank's last few calls, for the reports of stalls and crashes. Recording one costs a copy into a ring.
#ifndef DDP_COMM_CALL_HISTORY_H
#define DDP_COMM_CALL_HISTORY_H

#include "comm/signature.h"

enum { HISTORY_LENGTH = 4 };

// A call as it is recorded. What it points to lasts as long as the job.
typedef struct PastCall {
  Signature signature;
  int64_t group;
  const int *world_ranks; // Of the group's members.
  uint64_t number;
  const char *site;
} PastCall;

// The same without pointers, so that it can be sent to another rank.
typedef struct CallRecord {
  Signature signature; // Its root is a rank of the world.
  int64_t group;
  uint64_t number;
  char site[SITE_BYTES];
} CallRecord;

CallRecord call_record_of(const PastCall *call);

// The caller of these two holds the progress lock. The second gives the newest call first, and returns their count.
void call_history_add(const PastCall *call);
int call_history_read(CallRecord records[HISTORY_LENGTH]);

// The script line of the last finished call, or NULL. Safe in a signal handler.
const char *call_history_last_site(void);

#endif
