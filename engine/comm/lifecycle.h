// How this process enters its job (job.h), makes groups in it, and leaves or aborts it. A process that a launcher did
// not give peers never touches MPI.
#ifndef DDP_COMM_LIFECYCLE_H
#define DDP_COMM_LIFECYCLE_H

#include <stdint.h>

// `device` is as for job_want_device.
void job_start(const char *device, double timeout_seconds);

// All ranks call it with the same ascending list, members or not. Returns the group's id.
int64_t job_new_group(const int *ranks, int count);

// Waits for background work and for the other ranks, and ends MPI. Fails if they expected a collective instead.
// `last_calls` runs once all ranks have arrived, and may still use the groups.
void job_finish(void (*last_calls)(void));

// Both end every rank. The second is for os.exit: unless all ranks call it, it shows what each was doing.
_Noreturn void job_abort(int exit_code);
_Noreturn void job_exit(int exit_code);

#endif
