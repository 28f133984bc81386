// The watchdog: a thread that keeps a job from hanging.
//
// It wakes twenty times a second, from before MPI starts until after it has ended, so a wait needs no timer of its own.
// It answers the other ranks' queries (query.h) whatever the script is doing. When the main thread stands still in a
// wait, it queries them in turn, and acts on the diagnosis (diagnosis.h). It also passes on a SIGTERM that is pending
// at the launcher, and ends a rank whose launcher was killed.
#ifndef DDP_COMM_WATCHDOG_WATCHDOG_H
#define DDP_COMM_WATCHDOG_WATCHDOG_H

#include "comm/group.h"

void watchdog_start(double timeout_seconds);
void watchdog_stop(void);

// The main thread is about to block inside MPI to do `task`, or with NULL, has returned. The text must last.
void watchdog_set_task(const char *task);

// For a wait that is timed elsewhere, as a GPU's is. Both add what each rank is doing, and work on any thread. `site`
// is a script line, or NULL.
void watchdog_warn(const char *site, const char *reason);
_Noreturn void watchdog_abort(const char *site, const char *reason);

// The same for a wait in a group. AWAITED (diagnosis.h) in the reason becomes the ranks that it waits for.
void watchdog_warn_waiting(const Group *group, const char *site, const char *reason);
_Noreturn void watchdog_abort_waiting(const Group *group, const char *site, const char *reason);

// Ends the job for os.exit. Unless all ranks exit, it shows what they were doing.
_Noreturn void watchdog_exit(int exit_code);

// Safe in a signal handler. It returns, and the job ends soon after.
void watchdog_abort_after_crash(int exit_code);

#endif
