// What the watchdog concludes from a wait that stands still, and how it reports that. It:
//
//   - ends the job at once if ranks wait for each other in a cycle, or for this one after it has finished;
//   - says whom this rank waits for after a tenth of the timeout, and ends the job after all of it;
//   - in a wait without a deadline, does the same only for a rank that has stopped answering queries.
//
// While many ranks wait, only the lowest queries the others, and it tells those that have something to report.
// Of the ranks that have the same to report, the lowest prints it, and tells the others that it has. Time for which
// this process was suspended does not count. The diagnose_ functions are for the watchdog thread, inside a guard.
#ifndef DDP_COMM_WATCHDOG_DIAGNOSIS_H
#define DDP_COMM_WATCHDOG_DIAGNOSIS_H

#include "comm/group.h"
#include "comm/watchdog/rank_status.h"

#define WARNING_SHARE 0.1 // Of the timeout.
#define RAISE_TIMEOUT "if a rank needs that long, raise --timeout"
#define AWAITED "other ranks"

// From now on a cycle of waits does not end the job: `breaker` is called instead, on the watchdog thread, with the
// progress_stall() at which the cycle was found.
void diagnosis_set_deadlock_breaker(void (*breaker)(uint64_t stall, const RankStatus *statuses));

// Called each time the watchdog wakes. `task` is what the main thread does inside MPI, or NULL.
void diagnose_wait(const char *task, const char *task_site, double timeout_seconds);

// With a group, AWAITED in the reason becomes the ranks that this one waits for there.
void diagnose_and_warn(const Group *group, const char *site, const char *reason);
_Noreturn void diagnose_and_abort(const Group *group, const char *site, const char *reason);
_Noreturn void diagnose_exit(int exit_code);

#endif
