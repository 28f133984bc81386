// What the watch thread (watch.h) concludes from a wait, and how it says so. Each needs a guard and its pool.
#ifndef DDP_COMM_VERDICT_H
#define DDP_COMM_VERDICT_H

#include <stdbool.h>

// Called at every look. `task` is what the main thread does inside MPI, or NULL.
void verdict_on_waits(const char *task, const char *task_site, double timeout_seconds);

void verdict_warn(const char *site, const char *reason);
_Noreturn void verdict_give_up(const char *site, const char *reason);
_Noreturn void verdict_exit(int exit_code);

#endif
