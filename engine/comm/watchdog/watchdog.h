// The thread that keeps a job from hanging.
//
// It looks twenty times a second, from before MPI starts until after it has ended, so a wait itself keeps no time. It
// answers the other ranks' questions (inquiry.h) whatever the script is doing. When the main thread stands still in a
// wait, it asks them in turn, and then:
//
//   - ends the job at once if ranks wait for each other in a cycle, or for this one after it has finished (at a
//     prompt it breaks a cycle instead: see lines.h);
//   - says whom this rank waits for after a tenth of the timeout, and ends the job after all of it;
//   - in a wait without a deadline, does the same only for a rank that has stopped answering.
//
// Of the ranks that have the same to report, the lowest reports, and tells the others that it has. Time for which this
// process was suspended does not count.
#ifndef DDP_COMM_WATCHDOG_WATCHDOG_H
#define DDP_COMM_WATCHDOG_WATCHDOG_H

#include <stdbool.h>

void watchdog_start(double timeout_seconds);
void watchdog_stop(void);

// The main thread is about to block inside MPI to do `task`, or with NULL, has returned. The text must last.
void watchdog_set_task(const char *task);

// For a wait that is timed elsewhere, as a GPU's is. Both add what each rank is doing, and work on any thread. `site`
// is a script line, or NULL.
void watchdog_warn(const char *site, const char *reason);
_Noreturn void watchdog_abort(const char *site, const char *reason);

// Ends the job for os.exit. Unless all ranks exit, it shows what they were doing.
_Noreturn void watchdog_exit(int exit_code);

// Safe in a signal handler. It returns, and the job ends soon after.
void watchdog_abort_after_crash(int exit_code);

#endif
