// What the watchdog thread (watchdog.h) concludes from a wait, and how it says so. Each needs a guard and its pool.
#ifndef DDP_COMM_WATCHDOG_DIAGNOSIS_H
#define DDP_COMM_WATCHDOG_DIAGNOSIS_H

#include <stdbool.h>
#include <stdint.h>

#define WARNING_SHARE 0.1 // Of the timeout.
#define RAISE_TIMEOUT "if a rank needs that long, raise --timeout"

// From now on a cycle of waits does not end the job: `breaker` is called instead, on the watchdog thread, with the
// progress_stall() at which the cycle was found.
void diagnosis_set_deadlock_breaker(void (*breaker)(uint64_t stall));

// Called at every look. `task` is what the main thread does inside MPI, or NULL.
void diagnose_wait(const char *task, const char *task_site, double timeout_seconds);

void diagnose_and_warn(const char *site, const char *reason);
_Noreturn void diagnose_and_abort(const char *site, const char *reason);
_Noreturn void diagnose_exit(int exit_code);

#endif
